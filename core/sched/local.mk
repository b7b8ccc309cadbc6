libcore_a_SOURCES += \
	core/sched/admit.c core/sched/admit.h \
	core/sched/advance.c core/sched/advance.h \
	core/sched/ahead.c core/sched/ahead.h \
	core/sched/beam.c core/sched/beam.h \
	core/sched/constraint.c core/sched/constraint.h \
	core/sched/control.c core/sched/control.h \
	core/sched/drafting.c core/sched/drafting.h \
	core/sched/edit.c core/sched/edit.h \
	core/sched/groups.c core/sched/groups.h \
	core/sched/handoff.c core/sched/handoff.h \
	core/sched/kv.c core/sched/kv.h \
	core/sched/loans.c core/sched/loans.h \
	core/sched/marks.c core/sched/marks.h \
	core/sched/message.h \
	core/sched/offload.c core/sched/offload.h \
	core/sched/outbox.c core/sched/outbox.h \
	core/sched/pace.c core/sched/pace.h \
	core/sched/pages.c core/sched/pages.h \
	core/sched/params.c core/sched/params.h \
	core/sched/pick.c core/sched/pick.h \
	core/sched/plan.c core/sched/plan.h \
	core/sched/policy.h \
	core/sched/request.c core/sched/request.h \
	core/sched/restore.c core/sched/restore.h \
	core/sched/row.c core/sched/row.h \
	core/sched/rules.h \
	core/sched/sched.c core/sched/sched.h \
	core/sched/snapshots.c core/sched/snapshots.h \
	core/sched/state.h \
	core/sched/stats.h \
	core/sched/steering.c core/sched/steering.h \
	core/sched/step.c \
	core/sched/survey.c core/sched/survey.h \
	core/sched/store.h \
	core/sched/tail.c core/sched/tail.h

UNIT_TESTS += tests/unit/test_pick
