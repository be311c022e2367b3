# Builds the plugin, the UCX module, the worker and the test programs in the directory $(SANITIZER): asan, tsan,
# or general, which has no sanitizer and no short paths. Read it after the Makefile, in a build directory.

# The fuzzers' objects serve the asan lane too, so that the core is compiled once, and shown to be clean under Clang.
asan_cxx = clang++-16
asan_compile = -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all -Werror
# The API suite wraps malloc, which needs the shared runtime.
asan_link = -fsanitize=address,undefined -shared-libasan -Wl,-rpath,$(shell $(asan_cxx) -print-runtime-dir)
tsan_cxx = $(CXX)
tsan_compile = -fsanitize=thread -w
tsan_link = -fsanitize=thread
general_cxx = $(CXX)
general_compile = -DRDMO_WITHOUT_SHORT_PATHS -g0 -w

sanitized = $(patsubst %.cpp,$(SANITIZER)/%.o,$(1))
sanitized_core = $(call sanitized,$(nodist_prov_rdmo_libcore_la_SOURCES))
sanitized_abi = $(call sanitized,$(nodist_prov_rdmo_librdmo_fi_la_SOURCES))
sanitized_worker = $(call sanitized,$(nodist_prov_rdmo_worker_libworker_la_SOURCES))
sanitized_main = $(call sanitized,$(prov_rdmo_worker_rdmo_worker_SOURCES) prov/rdmo/worker/command_line.cpp)
sanitized_fuzz = $(call sanitized,units/prov/rdmo/test/fuzz.cpp units/prov/rdmo/test/fuzz/engine.cpp)
# The core has the rest of what they need.
sanitized_lib = asan/prov/rdmo/lib/consumer.o asan/prov/rdmo/lib/recovery.o
sanitized_ucx = $(call sanitized,$(nodist_prov_rdmo_librdmo_ucx_la_SOURCES))
sanitized_unit = $(call sanitized,$(filter %.cpp,$(prov_rdmo_test_unit_unit_test_SOURCES) \
  $(nodist_prov_rdmo_test_unit_unit_test_SOURCES)))
sanitized_objects = $(sanitized_core) $(sanitized_abi) $(sanitized_worker) $(sanitized_main) $(sanitized_fuzz) \
  $(sanitized_ucx) $(sanitized_unit)
sanitized_link = $(AM_V_CXXLD)$($(SANITIZER)_cxx) -pthread $(filter %.o,$^) $(prov_rdmo_libcore_la_LIBADD) -o $@

ifeq ($(SANITIZER),general)
# The layers below proto cannot see the switch, so the build's own objects serve for them.
sanitized_core = $(call sanitized,units/prov/rdmo/src/proto.cpp units/prov/rdmo/src/attach.cpp)
general_link = prov/rdmo/.libs/libcore.a $(prov_rdmo_libcore_la_LIBADD)
general/librdmo-fi.so general/rdmo-worker: prov/rdmo/libcore.la general/switched-off
# A switch that had no effect would leave the lane testing the usual build.
general/switched-off: $(top_srcdir)/prov/rdmo/src/proto/core/short_paths.hpp
	@mkdir -p $(@D)
	echo 'static_assert(!rdmo::kShortPaths);' | $(CXX) -std=c++20 $(general_compile) -include $< -fsyntax-only -x c++ -
	@touch $@
endif

$(SANITIZER)/librdmo-fi.so: $(sanitized_core) $(sanitized_abi)
	$(sanitized_link) $($(SANITIZER)_link) -shared -Wl,-z,nodelete,-soname,$(@F)

$(SANITIZER)/librdmo-ucx.so: $(sanitized_ucx)
	$(sanitized_link) $(UCX_LIBS) $($(SANITIZER)_link) -shared

$(SANITIZER)/rdmo-worker: $(sanitized_core) $(sanitized_worker) $(sanitized_main)
	$(sanitized_link) $($(SANITIZER)_link)

# The suite's own objects are the build's, and are not instrumented.
$(SANITIZER)/api-test: $(prov_rdmo_test_api_api_test_OBJECTS)
	@mkdir -p $(@D)
	$(AM_V_CXXLD)$($(SANITIZER)_cxx) -pthread $^ $(prov_rdmo_test_api_api_test_LDADD) $($(SANITIZER)_link) -o $@

asan/unit-test: $(sanitized_core) $(sanitized_worker) $(sanitized_unit)
	$(sanitized_link) $(GTEST_LIBS) $(asan_link)

# The tests are instrumented too, since they compile the product's inline functions. Optimising them takes too long.
$(sanitized_unit): asan_compile += -fno-sanitize=fuzzer-no-link -O0 $(GTEST_CFLAGS)
$(SANITIZER)/prov/rdmo/worker/command_line.o: $(SANITIZER)_compile += -O0 $(CLI11_CFLAGS)
$(sanitized_ucx): asan_compile += $(UCX_CFLAGS)

asan/rdmo-fuzz: $(sanitized_core) $(sanitized_abi) $(sanitized_worker) $(sanitized_fuzz) $(sanitized_lib)
	$(sanitized_link) -fsanitize=address,undefined,fuzzer -Wl,--wrap=clock_gettime,--wrap=getrandom

# The branches of the engines' harness, which has the unit tests' fake link in it, would only distract the fuzzer.
asan/units/prov/rdmo/test/fuzz/engine.o: asan_compile = -Werror -include test/unit/proto/fake_link.cpp \
  -include test/unit/proto/node.cpp

$(sanitized_objects): $(SANITIZER)/%.o: %.cpp
	@mkdir -p $(@D)
	$(AM_V_CXX)$($(SANITIZER)_cxx) $(DEFS) -I$(top_srcdir) $(WORKER_CPPFLAGS) $(RDMO_CXXFLAGS) -O1 -g1 -fPIC \
	  -fno-omit-frame-pointer $($(SANITIZER)_compile) -DRDMO_BIN_TO_PROVIDERS='"."' -MMD -MP -c $< -o $@

$(sanitized_lib): asan/%.o: %.c
	@mkdir -p $(@D)
	$(AM_V_CC)$(asan_cxx) -x c $(prov_rdmo_lib_librdmo_a_CPPFLAGS) -O1 -g1 -fPIC -fno-omit-frame-pointer $(asan_compile) \
	  -MMD -MP -c $< -o $@

-include $(sanitized_objects:.o=.d) $(sanitized_lib:.o=.d)
