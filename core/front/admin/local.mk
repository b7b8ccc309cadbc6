libcore_a_SOURCES += \
	core/front/admin/admin.c core/front/admin/admin.h \
	core/front/admin/exposition.c core/front/admin/exposition.h \
	core/front/admin/feed.c \
	core/front/admin/metrics.c \
	core/front/admin/page.c \
	core/front/admin/parts.h \
	core/front/admin/reading.c \
	core/front/admin/status.c \
	core/front/admin/tally.c core/front/admin/tally.h

PAGE_FILES = \
	core/front/admin/page/client.js \
	core/front/admin/page/dom.js \
	core/front/admin/page/feed.js \
	core/front/admin/page/icon.svg \
	core/front/admin/page/index.html \
	core/front/admin/page/main.js \
	core/front/admin/page/models.js \
	core/front/admin/page/plots.js \
	core/front/admin/page/prompt.js \
	core/front/admin/page/style.css

page_assets.inc: core/front/admin/embed.sh $(PAGE_FILES)
	$(AM_V_GEN)(cd $(srcdir) && $(SHELL) core/front/admin/embed.sh $(PAGE_FILES)) >$@.new && mv $@.new $@

core/front/admin/page.$(OBJEXT): page_assets.inc

CLEANFILES += page_assets.inc
EXTRA_DIST += core/front/admin/embed.sh $(PAGE_FILES)
