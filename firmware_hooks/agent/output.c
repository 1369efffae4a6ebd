/* devprof/capture/kept_output.py has the same sizes. */
#include "output.h"

#define HEAD_BYTES (2u << 20)
#define TAIL_BYTES 16384u
/* How much of a long line is kept on each side of a keyword. */
#define CONTEXT_BYTES 4096u
/* Each keyword has room of its own, so that a common one cannot crowd out a rare one. */
#define KEYWORD_ROOM (256u << 10)
#define MAX_KEYWORDS 16
#define MAX_KEYWORD_LENGTH 31
#define CHUNK_BYTES 4096u
#define RING_BYTES 32768u

static uint8_t ring[RING_BYTES];

static struct output {
  int file;
  long write_error;
  /* Offsets in the whole output. After the head, `scanned` stays a tail's length behind `size`. */
  uint64_t size, scanned, line_start, written, keep_until;
  bool ends_in_mid_line;
  struct keyword {
    uint32_t length, used;
    uint8_t text[MAX_KEYWORD_LENGTH];
  } keywords[MAX_KEYWORDS];
  /* Whether a keyword ends with each byte. */
  bool may_match[256];
  /* `charged` is the keyword for which the present line is kept. */
  uint32_t keyword_count, charged, lost;
} output;

static uint8_t byte_at(uint64_t offset) { return ring[offset % RING_BYTES]; }

static void write_bytes(const void *data, size_t size) {
  if (!output.write_error) output.write_error = dp_write_all(output.file, data, size);
}

/* Writes what has been scanned and is to be kept. */
static void flush(void) {
  uint64_t end = output.scanned < output.keep_until ? output.scanned : output.keep_until;
  while (output.written < end) {
    size_t at = output.written % RING_BYTES, size = dp_min((size_t)(end - output.written), RING_BYTES - at);
    write_bytes(ring + at, size);
    output.written += size;
    output.ends_in_mid_line = ring[at + size - 1] != '\n';
  }
}

/* Keeps the line that is being scanned, and returns how many bytes that adds so far. */
static uint32_t keep_line(void) {
  bool is_long = output.scanned - output.line_start > CONTEXT_BYTES;
  uint64_t start = is_long ? output.scanned - CONTEXT_BYTES : output.line_start;
  if (start > output.keep_until) {
    flush();
    /* Two pieces must not read as one line, nor the middle of a line as its start. */
    if (output.ends_in_mid_line) write_bytes("\n", 1);
    if (is_long) write_bytes("[...]", 5);
    output.written = output.keep_until = start;
  }
  uint32_t added = output.scanned > output.keep_until ? (uint32_t)(output.scanned - output.keep_until) : 0;
  output.keep_until = output.scanned + CONTEXT_BYTES;
  return added;
}

static bool has_just_passed(const struct keyword *keyword) {
  for (uint32_t back = 1; back <= keyword->length; back++)
    if (byte_at(output.scanned - back) != keyword->text[keyword->length - back]) return false;
  return true;
}

static void match_keywords(void) {
  for (uint32_t i = 0; i < output.keyword_count; i++) {
    struct keyword *keyword = &output.keywords[i];
    if (output.lost >> i & 1 || !has_just_passed(keyword)) continue;
    if (keyword->used > KEYWORD_ROOM) {
      output.lost |= 1u << i;
    } else {
      keyword->used += keep_line();
      output.charged = i;
    }
  }
}

static void scan(void) {
  while (output.scanned < output.size && (output.scanned < HEAD_BYTES || output.scanned + TAIL_BYTES < output.size)) {
    uint8_t byte = byte_at(output.scanned++);
    if (output.scanned > HEAD_BYTES) {
      output.keywords[output.charged].used += output.scanned <= output.keep_until;
      if (output.may_match[byte]) match_keywords();
    }
    if (byte != '\n') continue;
    output.line_start = output.scanned;
    if (output.scanned >= HEAD_BYTES && output.keep_until > output.scanned) output.keep_until = output.scanned;
  }
  flush();
}

long output_open(const char *path, const char *keywords) {
  output = (struct output){.keep_until = HEAD_BYTES + CONTEXT_BYTES};
  for (; *keywords; keywords++) {
    struct keyword *keyword = &output.keywords[output.keyword_count];
    if (output.keyword_count == MAX_KEYWORDS) return -E2BIG;
    if (*keywords == '\n') {
      /* An empty keyword matches everywhere. */
      for (unsigned byte = 0; byte < 256; byte++)
        output.may_match[byte] |= !keyword->length || byte == keyword->text[keyword->length - 1];
      output.keyword_count++;
    } else if (keyword->length < MAX_KEYWORD_LENGTH) {
      keyword->text[keyword->length++] = (uint8_t)*keywords;
    }
  }
  make_parents(path);
  output.file = dp_open(path, O_WRONLY | O_CREAT | O_TRUNC);
  return output.file < 0 ? output.file : 0;
}

bool output_drain(int pipe, uint32_t most_bytes) {
  for (uint64_t end = output.size + most_bytes; output.size < end;) {
    size_t at = output.size % RING_BYTES;
    long got = DP_SYS(read, pipe, ring + at, dp_min(CHUNK_BYTES, RING_BYTES - at));
    if (got <= 0) return got < 0;
    output.size += (size_t)got;
    scan();
  }
  return true;
}

void output_close(void) {
  keep_line();
  output.scanned = output.keep_until = output.size;
  flush();
  dp_close(output.file);
}

void output_put_status(struct message *reply) {
  put_u32(reply, (uint32_t)-output.write_error);
  put_bytes(reply, &output.size, sizeof output.size);
  put_u32(reply, output.lost);
}
