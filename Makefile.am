ACLOCAL_AMFLAGS = -I config
AM_CPPFLAGS = -I$(top_srcdir)/include $(FABRIC_CFLAGS)
AM_CFLAGS = $(WARNINGS)
AM_CXXFLAGS = -std=c++20 $(WARNINGS)

rdmaincludedir = $(includedir)/rdma
rdmainclude_HEADERS = include/rdma/fi_ext_rdmo.h

# Each directory's Makefile.include adds to these.
bin_PROGRAMS =
noinst_PROGRAMS =
check_PROGRAMS =
noinst_LIBRARIES =
check_LIBRARIES =
noinst_LTLIBRARIES =
check_LTLIBRARIES =
dist_man_MANS = man/fi_rdmo.7 man/rdmo-worker.1
CLEANFILES =
EXTRA_DIST = LICENSE README.md autogen.sh docs scripts

include prov/rdmo/Makefile.include
include prov/rdmo/worker/Makefile.include
include prov/rdmo/test/api/Makefile.include
include prov/rdmo/test/unit/Makefile.include
include fabtests/Makefile.include
include fabtests/bench/Makefile.include
