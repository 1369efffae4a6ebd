#include "record.h"

void dp_flush(struct dp_out *out) {
  if (!out->used) return;
  if (out->sink)
    out->sink(out->context, out->text, out->used);
  else if (dp_write_all(out->fd, out->text, out->used) < 0)
    out->failed = true;
  out->used = 0;
}

static void put(struct dp_out *out, const char *text) {
  size_t used = out->used;
  for (; *text; text++) {
    if (used == sizeof out->text) {
      out->used = used;
      dp_flush(out);
      used = 0;
    }
    out->text[used++] = *text;
  }
  out->used = used;
}

void dp_more(struct dp_out *out, const char *text) {
  out->crc = dp_crc32(out->crc, text, dp_length(text));
  put(out, text);
}

void dp_begin(struct dp_out *out, const char *type) {
  /* Whole lines at a time, where they fit: the program may be writing to the same console. */
  if (out->used > sizeof out->text - 400) dp_flush(out);
  put(out, "devprof: ");
  out->crc = 0;
  dp_more(out, type);
}

static void put_key(struct dp_out *out, const char *key) {
  dp_more(out, " ");
  dp_more(out, key);
  dp_more(out, "=");
}

void dp_number(struct dp_out *out, const char *key, uint64_t value) {
  char digits[24];
  put_key(out, key);
  dp_more(out, dp_format(digits, value, 10));
}

void dp_address(struct dp_out *out, const char *key, uint64_t value) {
  char digits[24];
  put_key(out, key);
  dp_more(out, "0x");
  dp_more(out, dp_format(digits, value, 16));
}

void dp_text(struct dp_out *out, const char *key, const char *value) {
  put_key(out, key);
  for (size_t i = 0; value[i] && i < DP_PATH_MAX; i++) {
    unsigned char c = (unsigned char)value[i];
    char plain[2] = {(char)c, 0};
    char escaped[4] = {'%', "0123456789ABCDEF"[c >> 4], "0123456789ABCDEF"[c & 15], 0};
    dp_more(out, c > ' ' && c < 127 && c != '%' ? plain : escaped);
  }
}

void dp_end(struct dp_out *out) {
  char digits[24];
  /* The extra top bit keeps the leading zeros. */
  const char *crc = dp_format(digits, (uint64_t)1 << 32 | out->crc, 16) + 1;
  put(out, " crc=");
  put(out, crc);
  put(out, "\n");
}
