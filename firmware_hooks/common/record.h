/* Writes records: `devprof: TYPE key=value ... crc=HEX`, one to a line. See docs/board-protocol.md. */
#ifndef DP_RECORD_H
#define DP_RECORD_H

#include "sys.h"

struct dp_out {
  /* Receives the text if set; otherwise it goes to `fd`. */
  void (*sink)(void *context, const char *text, size_t size);
  void *context;
  int fd;
  bool failed;
  uint32_t crc;
  size_t used;
  char text[4000];
};

/* Starts a record. Each of the next three functions adds a key and its value to it. */
void dp_begin(struct dp_out *out, const char *type);
void dp_number(struct dp_out *out, const char *key, uint64_t value);
void dp_address(struct dp_out *out, const char *key, uint64_t value);
void dp_text(struct dp_out *out, const char *key, const char *value);
/* Appends to the last value, unescaped. */
void dp_more(struct dp_out *out, const char *text);
/* Ends the record with its checksum. */
void dp_end(struct dp_out *out);
void dp_flush(struct dp_out *out);

#endif
