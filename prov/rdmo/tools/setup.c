/* SPDX-License-Identifier: BSD-2-Clause */

/* Whether libfabric finds the plugin and offers it, and with which settings. */
#include <ctype.h>
#include <dlfcn.h>
#include <libgen.h>
#include <link.h>
#include <rdma/fabric.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "checks.h"
#include "probe.h"
#include "report.h"

#define PLUGIN "librdmo-fi.so"
#define PREFIX "FI_RDMO_"

const char* variable(const char* name) {
  const char* value = getenv(name);
  if (value == NULL) return NULL;
  while (isspace((unsigned char)*value)) ++value;
  int length = (int)strlen(value);
  while (length > 0 && isspace((unsigned char)value[length - 1])) --length;
  return length > 0 ? text("%.*s", length, value) : NULL;
}

static const char* loaded_path(const char* library) {
  void* handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  struct link_map* map = NULL;
  return handle && dlinfo(handle, RTLD_DI_LINKMAP, &map) == 0 ? map->l_name : NULL;
}

static bool has_plugin(const char* directory) { return access(text("%s/" PLUGIN, directory), F_OK) == 0; }

/* The plugin's directory in the installation that holds this program, or null. */
static const char* own_providers(void) {
  char* self = realpath("/proc/self/exe", NULL);
  const char* directory = self ? realpath(text("%s/" RDMO_BIN_TO_PROVIDERS, dirname(self)), NULL) : NULL;
  return directory && has_plugin(directory) ? directory : NULL;
}

static void explain_missing_plugin(const char* libfabric) {
  const char* path = variable("FI_PROVIDER_PATH");
  const char* searched = path ? path + (*path == '@') : text("%s/libfabric", dirname(text("%s", libfabric)));
  const char* own = own_providers();
  for (char* rest = text("%s", searched); rest != NULL;) {
    const char* directory = strsep(&rest, ":");
    if (has_plugin(directory) && dlopen(text("%s/" PLUGIN, directory), RTLD_NOW) == NULL) {
      report_check("plugin", kFailed, text("it does not load: %s", dlerror()),
                   "install the library that it lacks, or build rdmo again on this system");
      return;
    }
  }
  report_check("plugin", kFailed, text("libfabric loaded no " PLUGIN " from %s", searched),
               own ? text("export FI_PROVIDER_PATH=%s", own)
                   : "set FI_PROVIDER_PATH to the directory that holds " PLUGIN);
}

static bool is_ours(const char* name) { return strncmp(name, PREFIX, strlen(PREFIX)) == 0; }

/* The plugin states each default at the end of the setting's help. */
static void list_setting(const struct fi_param* param) {
  static const char kMark[] = "(default: ";
  const char* value = variable(param->name);
  const char* mark = strstr(param->help_string, kMark);
  const char* usual = mark ? mark + strlen(kMark) : "";
  report_setting(text("%s", param->name), value ? value : text("%.*s", (int)strcspn(usual, ")"), usual),
                 value == NULL);
}

/* Returns the variables that look like settings and are none, or null. */
static const char* list_settings(void) {
  struct fi_param* params = NULL;
  int count = 0;
  const char* known = " ";
  const char* strangers = NULL;
  if (fi_getparams(&params, &count) != 0) return NULL;
  for (int i = 0; i < count; ++i) {
    if (!is_ours(params[i].name)) continue;
    list_setting(&params[i]);
    known = text("%s%s ", known, params[i].name);
  }
  fi_freeparams(params);
  for (char** entry = environ; *entry != NULL; ++entry) {
    const char* name = text("%.*s", (int)strcspn(*entry, "="), *entry);
    if (strncasecmp(name, PREFIX, strlen(PREFIX)) == 0 && strstr(known, text(" %s ", name)) == NULL) {
      strangers = strangers ? text("%s, %s", strangers, name) : name;
    }
  }
  return strangers;
}

static void check_selection(bool hidden) {
  const char* chosen = getenv("FI_PROVIDER");
  if (hidden) {
    report_check("selection", kFailed, text("FI_PROVIDER=%s hides rdmo", chosen), "export FI_PROVIDER=rdmo");
  } else if (chosen && strcasecmp(chosen, "rdmo") == 0) {
    report_check("selection", kOk, "FI_PROVIDER selects rdmo", NULL);
  } else {
    report_check("selection", kWarning, "a program that does not ask for rdmo gets a built-in provider first",
                 "export FI_PROVIDER=rdmo");
  }
}

bool check_setup(void) {
  const struct outcome offer = probe_offer();
  const char* libfabric = loaded_path("libfabric.so.1");
  const char* plugin = loaded_path(PLUGIN);
  if (libfabric == NULL) libfabric = "libfabric";
  report_check("libfabric", kOk, text("%u.%u, %s", FI_MAJOR(fi_version()), FI_MINOR(fi_version()), libfabric),
               NULL);
  if (plugin == NULL) {
    explain_missing_plugin(libfabric);
    return false;
  }
  report_check("plugin", kOk, plugin, NULL);
  /* The provider gives a reason whenever it refuses, so silence means that it was not asked. */
  const bool hidden = offer.error != 0 && offer.warning == NULL && getenv("FI_PROVIDER") != NULL;
  check_selection(hidden);
  if (hidden) return false;
  const char* strangers = list_settings();
  if (offer.error != 0) {
    report_check("settings", kFailed, offer.why, "correct that variable, or unset it");
  } else if (strangers) {
    report_check("settings", kWarning, text("no such setting: %s", strangers),
                 "use a name from the list below");
  } else {
    report_check("settings", kOk, "listed below", NULL);
  }
  return offer.error == 0;
}
