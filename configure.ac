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
# libtool links with -nostdlib, beside which Clang warns that -pthread is unused.
AS_CASE([$($CXX --version 2>/dev/null)], [*clang*], [CXX="$CXX -Qunused-arguments"])
AC_PROG_LN_S
AM_PROG_AR
: "${ARFLAGS=cr}" "${AR_FLAGS=cr}"
AC_SUBST([ARFLAGS])
LT_INIT([disable-static pic-only])
AC_LANG([C++])

dnl RDMO_MISSING(what, Debian package)
AC_DEFUN([RDMO_MISSING], [AC_MSG_ERROR([$1 is missing (Debian package: $2)])])

PKG_PROG_PKG_CONFIG
AS_IF([test -z "$PKG_CONFIG"], [RDMO_MISSING([pkg-config], [pkg-config])])

AC_MSG_CHECKING([whether $CXX supports C++20])
saved_CXXFLAGS=$CXXFLAGS
CXXFLAGS="$CXXFLAGS -std=c++20"
AC_COMPILE_IFELSE([AC_LANG_PROGRAM([[#include <atomic>
#include <span>]], [[int word = 0; return std::atomic_ref<int>(word).load();]])],
  [AC_MSG_RESULT([yes])], [AC_MSG_RESULT([no]); RDMO_MISSING([a C++20 compiler], [g++])])
CXXFLAGS=$saved_CXXFLAGS

AC_ARG_WITH([libfabric],
  [AS_HELP_STRING([--with-libfabric=DIR], [use the libfabric that is installed in DIR, not pkg-config's])])
AS_CASE([$with_libfabric],
  [no], [AC_MSG_ERROR([rdmo is a libfabric provider, and cannot be built without it])],
  [""|yes],
  [PKG_CHECK_MODULES([FABRIC], [libfabric >= 1.17], [], [RDMO_MISSING([libfabric 1.17 or newer], [libfabric-dev])])
   fabric_libdir=$($PKG_CONFIG --variable=libdir libfabric)
   PC_REQUIRES='libfabric >= 1.17'],
  [fabric_prefix=$(cd "$with_libfabric" 2>/dev/null && pwd) || AC_MSG_ERROR([$with_libfabric is no directory])
   fabric_libdir=
   for dir in "lib/$($CC -print-multiarch 2>/dev/null)" lib lib64; do
     test ! -f "$fabric_prefix/$dir/libfabric.so" || fabric_libdir=$fabric_prefix/$dir
   done
   AS_IF([test -z "$fabric_libdir" || test ! -f "$fabric_prefix/include/rdma/fabric.h"],
     [AC_MSG_ERROR([$with_libfabric lacks include/rdma/fabric.h or lib/libfabric.so])])
   FABRIC_CFLAGS=-I$fabric_prefix/include
   FABRIC_LIBS="-L$fabric_libdir -Wl,-rpath,$fabric_libdir -lfabric"
   # A client's pkg-config might find another libfabric, so rdmo.pc names this one.
   PC_CFLAGS=$FABRIC_CFLAGS
   PC_LIBS=$FABRIC_LIBS])
AC_SUBST([PC_REQUIRES])
AC_SUBST([PC_CFLAGS])
AC_SUBST([PC_LIBS])

AC_MSG_CHECKING([the version of libfabric's headers])
saved_CPPFLAGS=$CPPFLAGS
CPPFLAGS="$FABRIC_CFLAGS $CPPFLAGS"
AC_COMPUTE_INT([fabric_version], [FI_MAJOR_VERSION * 100 + FI_MINOR_VERSION], [[#include <rdma/fabric.h>]],
  [fabric_version=0])
CPPFLAGS=$saved_CPPFLAGS
AS_IF([test $fabric_version -lt 117], [RDMO_MISSING([libfabric 1.17 or newer], [libfabric-dev])])
fabric_version=$((fabric_version / 100)).$((fabric_version % 100))
AC_MSG_RESULT([$fabric_version])

PKG_CHECK_MODULES([SODIUM], [libsodium], [], [RDMO_MISSING([libsodium], [libsodium-dev])])
PKG_CHECK_MODULES([XXHASH], [libxxhash >= 0.8], [], [RDMO_MISSING([xxHash 0.8 or newer], [libxxhash-dev])])
AC_CHECK_HEADER([boost/intrusive/list.hpp], [], [RDMO_MISSING([Boost], [libboost-dev])])
PKG_CHECK_MODULES([JANSSON], [jansson >= 2.13], [], [RDMO_MISSING([Jansson 2.13 or newer], [libjansson-dev])])
PKG_CHECK_MODULES([CLI11], [CLI11 >= 2.0], [], [RDMO_MISSING([CLI11 2.0 or newer], [libcli11-dev])])

dnl RDMO_NO_DIRECTORY(name)
AC_DEFUN([RDMO_NO_DIRECTORY], [AS_CASE([$withval], [yes|no], [],
  [AC_MSG_ERROR([--with-$1 takes no directory; add $withval/lib/pkgconfig to PKG_CONFIG_PATH])])])

AC_ARG_WITH([verbs], [AS_HELP_STRING([--without-verbs], [leave out the verbs link])],
  [RDMO_NO_DIRECTORY([verbs])], [with_verbs=check])
have_verbs=no
AS_IF([test "$with_verbs" != no],
  [PKG_CHECK_MODULES([VERBS], [libibverbs], [have_verbs=yes],
    [AS_IF([test "$with_verbs" != check], [RDMO_MISSING([libibverbs], [libibverbs-dev])])
     have_verbs="no (Debian package: libibverbs-dev)"])])
AS_IF([test "$have_verbs" = yes], [AC_DEFINE([RDMO_HAVE_VERBS])])
AM_CONDITIONAL([HAVE_VERBS], [test "$have_verbs" = yes])

AC_ARG_WITH([ucx], [AS_HELP_STRING([--without-ucx], [leave out the UCX link's module])],
  [RDMO_NO_DIRECTORY([ucx])], [with_ucx=check])
have_ucx=no
AS_IF([test "$with_ucx" != no],
  [PKG_CHECK_MODULES([UCX], [ucx >= 1.13], [have_ucx=yes],
    [AS_IF([test "$with_ucx" != check], [RDMO_MISSING([UCX 1.13 or newer], [libucx-dev])])
     have_ucx="no (Debian package: libucx-dev)"])])
AM_CONDITIONAL([HAVE_UCX], [test "$have_ucx" = yes])

have_tools=yes
PKG_CHECK_MODULES([FMT], [fmt], [], [have_tools="no (Debian package: libfmt-dev)"])
AM_CONDITIONAL([HAVE_TOOLS], [test "$have_tools" = yes])

have_tests=yes
PKG_CHECK_MODULES([GTEST], [gtest], [], [have_tests="no (Debian packages: libgtest-dev libcmocka-dev)"])
PKG_CHECK_MODULES([CMOCKA], [cmocka], [], [have_tests="no (Debian packages: libgtest-dev libcmocka-dev)"])
AM_CONDITIONAL([HAVE_TESTS], [test "$have_tests" = yes])

AC_ARG_WITH([systemdsystemunitdir],
  [AS_HELP_STRING([--with-systemdsystemunitdir=DIR], [for the worker's unit @<:@PREFIX/lib/systemd/system@:>@])],
  [], [with_systemdsystemunitdir=yes])
AS_IF([test "$with_systemdsystemunitdir" = yes], [with_systemdsystemunitdir='${prefix}/lib/systemd/system'])
AC_SUBST([systemdsystemunitdir], [$with_systemdsystemunitdir])
AM_CONDITIONAL([HAVE_SYSTEMD], [test "$systemdsystemunitdir" != no])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat compiler warnings as errors])])
WARNINGS="-Wall -Wextra -Wshadow"
AS_IF([test "$enable_werror" = yes], [WARNINGS="$WARNINGS -Werror"])
AC_SUBST([WARNINGS])

AC_CONFIG_FILES([Makefile rdmo.pc])
AC_OUTPUT

eval "eval provider_path=\\\"$libdir/libfabric\\\""
AS_IF([test "$provider_path" = "$fabric_libdir/libfabric"], [found_by="libfabric looks there"],
  [found_by="set FI_PROVIDER_PATH to that"])
AC_MSG_NOTICE([rdmo $PACKAGE_VERSION
  prefix:      $prefix
  libfabric:   $fabric_version, in $fabric_libdir
  plugin:      in $provider_path; $found_by
  verbs link:  $have_verbs
  UCX link:    $have_ucx
  rdmo-bench:  $have_tools
  tests:       $have_tests])
