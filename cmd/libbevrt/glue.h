/* What the Go side needs besides the public header. */
#include <stdlib.h>

#include "bevrt.h"

/* cgo cannot spell const, so exported functions take these to match the header. */
typedef const char const_char;
typedef const bevrt_options const_options;
typedef const bevrt_tensor const_tensor;
typedef const bevrt_frame const_frame;

void set_error(const char *text, size_t length);
