#include <stdio.h>

#include "glue.h"

static _Thread_local char last_error[4096];

const char *bevrt_error(void) { return last_error; }

__attribute__((visibility("hidden"))) void set_error(const char *text, size_t length) {
  snprintf(last_error, sizeof last_error, "%.*s", (int)(length < sizeof last_error ? length : sizeof last_error), text);
}
