# Under the prefix, where systemd looks too, so that installing never writes outside of it.
systemdunitdir = $(prefix)/lib/systemd/system
sysusersdir = $(prefix)/lib/sysusers.d
completiondir = $(datadir)/bash-completion/completions

dist_doc_DATA = etc/tenon.yaml
dist_man_MANS = etc/tenon.1 etc/tenon.yaml.5
dist_sysusers_DATA = etc/sysusers/tenon.conf
dist_completion_DATA = etc/completions/tenon
systemdunit_DATA = tenon.service

tenon.service: etc/tenon.service.in Makefile
	$(AM_V_GEN)sed -e 's|[@]bindir@|$(bindir)|g' -e 's|[@]sysconfdir@|$(sysconfdir)|g' \
		$(srcdir)/etc/tenon.service.in >$@

CLEANFILES += tenon.service
EXTRA_DIST += etc/tenon.service.in
