# Builds $(SANITIZER)/librdmo-fi.so and rdmo-worker with SANITIZER_FLAGS. Read it after the Makefile, in a build
# directory.

sanitized = $(patsubst %.cpp,$(SANITIZER)/%.o,$(1))
sanitized_core = $(call sanitized,$(nodist_prov_rdmo_libcore_la_SOURCES))
sanitized_abi = $(call sanitized,$(nodist_prov_rdmo_librdmo_fi_la_SOURCES))
sanitized_worker = $(call sanitized,$(nodist_prov_rdmo_worker_libworker_la_SOURCES))
sanitized_main = $(call sanitized,$(prov_rdmo_worker_rdmo_worker_SOURCES))
sanitized_objects = $(sanitized_core) $(sanitized_abi) $(sanitized_worker) $(sanitized_main)

$(SANITIZER)/librdmo-fi.so: $(sanitized_core) $(sanitized_abi)
	$(AM_V_CXXLD)$(CXX) -shared -pthread $(SANITIZER_FLAGS) -Wl,-z,nodelete $^ $(prov_rdmo_libcore_la_LIBADD) -o $@

$(SANITIZER)/rdmo-worker: $(sanitized_core) $(sanitized_worker) $(sanitized_main)
	$(AM_V_CXXLD)$(CXX) -pthread $(SANITIZER_FLAGS) $^ $(prov_rdmo_libcore_la_LIBADD) -o $@

$(sanitized_objects): $(SANITIZER)/%.o: %.cpp
	@mkdir -p $(@D)
	$(AM_V_CXX)$(CXX) $(DEFS) -I$(top_srcdir) $(WORKER_CPPFLAGS) $(RDMO_CXXFLAGS) -w -O1 -g1 -fPIC \
	  -fno-omit-frame-pointer $(SANITIZER_FLAGS) -DRDMO_BIN_TO_PROVIDERS='"."' -MMD -MP -c $< -o $@

-include $(sanitized_objects:.o=.d)
