AC_PREREQ([2.69])
AC_INIT([rdmo], [0.1.0])
AC_CONFIG_SRCDIR([include/rdma/fi_ext_rdmo.h])
AC_CONFIG_AUX_DIR([config])
AC_CONFIG_MACRO_DIR([config])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

: "${CFLAGS=-O2 -g}"
: "${CXXFLAGS=-O2 -g}"
AC_PROG_CC
AC_PROG_CXX
AM_PROG_AR
: "${ARFLAGS=cr}" "${AR_FLAGS=cr}"
AC_SUBST([ARFLAGS])
LT_INIT([disable-static pic-only])
PKG_PROG_PKG_CONFIG
AC_LANG([C++])

dnl RDMO_MISSING(what, Debian package)
AC_DEFUN([RDMO_MISSING], [AC_MSG_ERROR([$1 is missing (Debian package: $2)])])

AC_MSG_CHECKING([whether $CXX supports C++20])
saved_CXXFLAGS=$CXXFLAGS
CXXFLAGS="$CXXFLAGS -std=c++20"
AC_COMPILE_IFELSE([AC_LANG_PROGRAM([[#include <atomic>
#include <span>]], [[int word = 0; return std::atomic_ref<int>(word).load();]])],
  [AC_MSG_RESULT([yes])], [AC_MSG_RESULT([no]); RDMO_MISSING([a C++20 compiler], [g++])])
CXXFLAGS=$saved_CXXFLAGS

PKG_CHECK_MODULES([FABRIC], [libfabric >= 1.17], [], [RDMO_MISSING([libfabric 1.17 or newer], [libfabric-dev])])
PKG_CHECK_MODULES([SODIUM], [libsodium], [], [RDMO_MISSING([libsodium], [libsodium-dev])])
AC_CHECK_HEADER([boost/intrusive/list.hpp], [], [RDMO_MISSING([Boost], [libboost-dev])])

AC_ARG_WITH([verbs], [AS_HELP_STRING([--without-verbs], [leave out the verbs link])], [], [with_verbs=check])
have_verbs=no
AS_IF([test "$with_verbs" != no],
  [PKG_CHECK_MODULES([VERBS], [libibverbs], [have_verbs=yes],
    [AS_IF([test "$with_verbs" = yes], [RDMO_MISSING([libibverbs], [libibverbs-dev])])])])
AS_IF([test $have_verbs = yes], [AC_DEFINE([RDMO_HAVE_VERBS])])
AM_CONDITIONAL([HAVE_VERBS], [test $have_verbs = yes])

AC_ARG_WITH([ucx], [AS_HELP_STRING([--without-ucx], [leave out the UCX link's module])], [], [with_ucx=check])
have_ucx=no
AS_IF([test "$with_ucx" != no],
  [PKG_CHECK_MODULES([UCX], [ucx >= 1.13], [have_ucx=yes],
    [AS_IF([test "$with_ucx" = yes], [RDMO_MISSING([UCX 1.13 or newer], [libucx-dev])])])])
AM_CONDITIONAL([HAVE_UCX], [test $have_ucx = yes])

have_tools=yes
PKG_CHECK_MODULES([FMT], [fmt], [], [have_tools="no (Debian packages: libcli11-dev libfmt-dev)"])
PKG_CHECK_MODULES([CLI11], [CLI11], [], [have_tools="no (Debian packages: libcli11-dev libfmt-dev)"])
AM_CONDITIONAL([HAVE_TOOLS], [test "$have_tools" = yes])

have_tests=yes
PKG_CHECK_MODULES([GTEST], [gtest], [], [have_tests="no (Debian packages: libgtest-dev libcmocka-dev)"])
PKG_CHECK_MODULES([CMOCKA], [cmocka], [], [have_tests="no (Debian packages: libgtest-dev libcmocka-dev)"])
AM_CONDITIONAL([HAVE_TESTS], [test "$have_tests" = yes])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat compiler warnings as errors])])
WARNINGS="-Wall -Wextra -Wshadow"
AS_IF([test "$enable_werror" = yes], [WARNINGS="$WARNINGS -Werror"])
AC_SUBST([WARNINGS])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
AC_MSG_NOTICE([rdmo $PACKAGE_VERSION
  prefix:            $prefix
  verbs link:        $have_verbs
  UCX link:          $have_ucx
  rdmo-bench:        $have_tools
  its UCX contender: $have_ucx
  tests:             $have_tests])
