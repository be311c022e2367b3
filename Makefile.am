ACLOCAL_AMFLAGS = -I config
AM_CPPFLAGS = -I$(top_srcdir)/include $(FABRIC_CFLAGS)
AM_CFLAGS = $(WARNINGS)
AM_CXXFLAGS = -std=c++20 $(WARNINGS)

rdmaincludedir = $(includedir)/rdma
rdmainclude_HEADERS = \
  include/rdma/fi_ext_rdmo.h \
  include/rdma/fi_ext_rdmo_chain.h \
  include/rdma/fi_ext_rdmo_log.h \
  include/rdma/fi_ext_rdmo_remote_log.h

# Each directory's Makefile.include adds to these.
bin_PROGRAMS =
noinst_PROGRAMS =
check_PROGRAMS =
noinst_LIBRARIES =
check_LIBRARIES =
noinst_LTLIBRARIES =
check_LTLIBRARIES =
CLEANFILES =
EXTRA_DIST = .ci .clang-format .clang-tidy CHANGELOG.md LICENSE README.md autogen.sh debian docs scripts

pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = rdmo.pc

# How an installed program finds the plugin and the UCX module, wherever the installation is moved.
PROVIDERS_CPPFLAGS = -DRDMO_BIN_TO_PROVIDERS='"$(shell realpath -ms --relative-to="$(bindir)" "$(providerdir)")"'

# A directory's C++ files are compiled as one unit, units/DIRECTORY.cpp. Parsing the headers is most of the work,
# and the optimiser can then inline across files. So no two files of a directory may use one private name.
UNIT_FILES =
EXTRA_DIST += $(UNIT_FILES)
# The subdirectories of one in WHOLE_UNITS are part of its unit.
WHOLE_UNITS = prov/rdmo/src/proto
unit_patterns = $(if $(filter $(1),$(WHOLE_UNITS)),$(1)/%,$(addprefix $(1)/,$(notdir $(UNIT_FILES))))
unit_files = $(filter $(call unit_patterns,$(1)),$(filter %.c %.cpp,$(UNIT_FILES)))
units/%.cpp: Makefile
	@$(MKDIR_P) $(@D) && printf '#include "%s"\n' $(call unit_files,$*) >$@.$$$$ && \
	  if cmp -s $@.$$$$ $@; then rm $@.$$$$; else mv $@.$$$$ $@; fi

distclean-local:
	rm -rf units

# Nothing links with the modules, so libtool's descriptions of them are only litter.
installed_modules = $(addprefix "$(DESTDIR)$(providerdir)"/,$(notdir $(provider_LTLIBRARIES)))

install-data-hook: install-man-links
	rm -f $(installed_modules)

uninstall-hook: uninstall-man-links
	rm -f $(installed_modules:.la=.so)

# The quick suites. scripts/test runs everything.
if HAVE_TESTS
check-local: $(check_PROGRAMS) $(provider_LTLIBRARIES)
	prov/rdmo/test/api/header-test
	FI_PROVIDER_PATH="$(abs_builddir)/prov/rdmo/.libs" FI_RDMO_IFACE=lo \
	  prov/rdmo/test/abi/abi-test $(srcdir)/prov/rdmo/test/abi/logs
	FI_RDMO_IFACE=lo UCX_NET_DEVICES=lo prov/rdmo/test/unit/unit-test --gtest_brief=1
endif

include man/Makefile.include
include examples/Makefile.include
include prov/rdmo/Makefile.include
include prov/rdmo/lib/Makefile.include
include prov/rdmo/worker/Makefile.include
include prov/rdmo/tools/Makefile.include
include prov/rdmo/tools/log/Makefile.include
include prov/rdmo/test/abi/Makefile.include
include prov/rdmo/test/api/Makefile.include
include prov/rdmo/test/cuda/Makefile.include
include prov/rdmo/test/unit/Makefile.include
include prov/rdmo/test/failover/Makefile.include
include prov/rdmo/test/fuzz/Makefile.include
include fabtests/Makefile.include
include fabtests/bench/Makefile.include
