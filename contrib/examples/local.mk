# What a third party builds against, beside the headers.
examplesdir = $(docdir)/examples
dist_examples_DATA = contrib/examples/again.c contrib/examples/digits.c \
	contrib/examples/plain.c contrib/examples/sentences.c contrib/examples/steady.c

pkgconfigdir = $(libdir)/pkgconfig
EXTRA_DIST += tenon.pc.in

# Written at installation, since `make install prefix=DIR` may change the folders.
install-data-local: install-pkgconfig
uninstall-local: uninstall-pkgconfig
.PHONY: install-pkgconfig uninstall-pkgconfig

install-pkgconfig:
	$(MKDIR_P) '$(DESTDIR)$(pkgconfigdir)'
	sed -e 's|[@]prefix@|$(prefix)|' -e 's|[@]includedir@|$(includedir)|' \
	    -e 's|[@]plugindir@|$(plugindir)|' -e 's|[@]version@|$(PACKAGE_VERSION)|' \
	    $(srcdir)/tenon.pc.in >'$(DESTDIR)$(pkgconfigdir)/tenon.pc'
	chmod 644 '$(DESTDIR)$(pkgconfigdir)/tenon.pc'

uninstall-pkgconfig:
	rm -f '$(DESTDIR)$(pkgconfigdir)/tenon.pc'
