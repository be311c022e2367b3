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

# A directory's C++ files are compiled as one unit, units/DIRECTORY.cpp. Parsing the headers is most of the work,
# and the optimiser can then inline across files. So no two files of a directory may use one private name.
UNIT_FILES =
EXTRA_DIST += $(UNIT_FILES)
unit_files = $(filter $(addprefix $(1)/,$(notdir $(UNIT_FILES))),$(filter %.cpp,$(UNIT_FILES)))
units/%.cpp: Makefile
	@$(MKDIR_P) $(@D) && printf '#include "%s"\n' $(call unit_files,$*) >$@.new
	@if cmp -s $@.new $@; then rm $@.new; else mv $@.new $@; fi

distclean-local:
	rm -f $$(find units -name '*.cpp')

include prov/rdmo/Makefile.include
include prov/rdmo/worker/Makefile.include
include prov/rdmo/test/api/Makefile.include
include prov/rdmo/test/unit/Makefile.include
include prov/rdmo/test/fuzz/Makefile.include
include fabtests/Makefile.include
include fabtests/bench/Makefile.include
