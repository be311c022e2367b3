# Builds $(SANITIZER)/librdmo-fi.so and rdmo-worker with SANITIZER_FLAGS. Read it after the Makefile, in a build
# directory. Each source directory is one unit, as in scripts/lint, which takes a fraction of the time.

sanitized_sources = $(filter %.cpp,$(prov_rdmo_libcore_la_SOURCES) $(prov_rdmo_librdmo_fi_la_SOURCES) \
  $(prov_rdmo_worker_libworker_la_SOURCES) $(prov_rdmo_worker_rdmo_worker_SOURCES))
sanitized_objects = $(patsubst %/,$(SANITIZER)/%.o,$(sort $(dir $(sanitized_sources))))
sources_in = $(filter $(addprefix $(1)/,$(notdir $(sanitized_sources))),$(sanitized_sources))

$(SANITIZER)/librdmo-fi.so: $(filter-out %/worker.o,$(sanitized_objects))
	$(AM_V_CXXLD)$(CXX) -shared -pthread $(SANITIZER_FLAGS) -Wl,-z,nodelete $^ $(prov_rdmo_libcore_la_LIBADD) -o $@

$(SANITIZER)/rdmo-worker: $(filter-out %/abi.o,$(sanitized_objects))
	$(AM_V_CXXLD)$(CXX) -pthread $(SANITIZER_FLAGS) $^ $(prov_rdmo_libcore_la_LIBADD) -o $@

$(sanitized_objects): $(SANITIZER)/%.o: Makefile
	@mkdir -p $(@D)
	@printf '#include "%s"\n' $(call sources_in,$*) >$(@:.o=.cpp)
	$(AM_V_CXX)$(CXX) $(DEFS) -I$(top_srcdir) $(WORKER_CPPFLAGS) $(RDMO_CXXFLAGS) -w -O1 -g1 -fPIC \
	  -fno-omit-frame-pointer $(SANITIZER_FLAGS) -DRDMO_BIN_TO_PROVIDERS='"."' -MMD -MP -c $(@:.o=.cpp) -o $@

-include $(sanitized_objects:.o=.d)
