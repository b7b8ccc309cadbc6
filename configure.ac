AC_INIT([Tenon], [1.0.0], [], [tenon])

# After each test, configure removes any core dump, and rm would complain each time of our folder core/.
rm() {
    if test "$1 $2" = "-f core" && test -d core; then
        shift 2
        set -- -f "$@"
    fi
    command rm "$@"
}

AC_CONFIG_SRCDIR([core/include/tenon/plugin.h])
AC_CONFIG_AUX_DIR([build-aux])
m4_include([backends/gpu/compilers.m4])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall])
AM_SILENT_RULES([yes])
AC_CANONICAL_HOST

AC_PROG_CC
AC_PROG_CXX
AM_PROG_AR
AC_PROG_RANLIB
AC_SYS_LARGEFILE

PKG_CHECK_MODULES([CORE], [libevent_core >= 2.1 libevent_extra yaml-0.1 jansson >= 2.13
                           libpcre2-8 libutf8proc libcurl libcrypto libxxhash])
AC_SEARCH_LIBS([dlopen], [dl])

# For KV events. The second library's name for pkg-config changed in its version 6.
AC_ARG_WITH([zeromq], [AS_HELP_STRING([--with-zeromq],
                       [publish KV events, with ZeroMQ and msgpack-c (default: if they are found)])])
have_zeromq=no
AS_IF([test "$with_zeromq" != no],
      [PKG_CHECK_EXISTS([msgpack-c], [msgpack=msgpack-c], [msgpack=msgpack])
       PKG_CHECK_MODULES([ZEROMQ], [libzmq >= 4.1 $msgpack], [have_zeromq=yes], [have_zeromq=no])])
AS_IF([test "$have_zeromq" = yes],
      [CORE_CFLAGS="$CORE_CFLAGS $ZEROMQ_CFLAGS" CORE_LIBS="$CORE_LIBS $ZEROMQ_LIBS"],
      [test "$with_zeromq" = yes],
      [AC_MSG_ERROR([--with-zeromq needs libzmq and msgpack-c: $ZEROMQ_PKG_ERRORS])])
AM_CONDITIONAL([HAVE_ZEROMQ], [test "$have_zeromq" = yes])

PKG_CHECK_MODULES([CMOCKA], [cmocka], [have_cmocka=yes], [have_cmocka=no])
AM_CONDITIONAL([HAVE_CMOCKA], [test "$have_cmocka" = yes])
AS_IF([test "$have_cmocka" = no], [AC_MSG_WARN([cmocka is missing: make check will run no tests])])

TENON_GPU

AM_CONDITIONAL([X86_64], [test "$host_cpu" = x86_64])
AM_CONDITIONAL([AARCH64], [test "$host_cpu" = aarch64])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [make warnings errors])])
AS_IF([test "$enable_werror" = yes], [CHECK_CFLAGS="-Werror"])

AC_ARG_ENABLE([sanitizers], [AS_HELP_STRING([--enable-sanitizers@<:@=thread@:>@],
                             [build with ASan and UBSan, or with TSan])])
AS_CASE([${enable_sanitizers:-no}],
        [yes], [CHECK_CFLAGS="$CHECK_CFLAGS -fsanitize=address,undefined -fno-sanitize-recover=all"],
        [thread], [CHECK_CFLAGS="$CHECK_CFLAGS -fsanitize=thread"],
        [no], [],
        [AC_MSG_ERROR([--enable-sanitizers takes no value, or thread])])
AC_SUBST([CHECK_CFLAGS])

AS_CASE([" $CFLAGS "], [*" -ffast-math "* | *" -Ofast "*],
        [AC_MSG_ERROR([-ffast-math and -Ofast change results from batch to batch: remove them from CFLAGS])])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
