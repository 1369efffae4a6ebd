/* Frames: '#', the escaped body and its CRC-32, '#'. No frame holds a line end, and one that
 * strays into a shell starts a comment. */
#include "agent.h"

#define FLAG '#'
#define ESCAPE '='
/* Typed by a new devprof that finds the console held by the agent of a killed one. */
#define QUIT_WORD "#devprof-quit"

uint32_t take_u32(struct message *request) {
  uint32_t value;
  dp_copy(&value, take_bytes(request, 4), 4);
  return value;
}

const uint8_t *take_bytes(struct message *request, size_t size) {
  static const uint8_t zeros[32];
  if (size > request->size - request->at) return zeros;
  request->at += size;
  return request->data + request->at - size;
}

const char *take_string(struct message *request) {
  size_t length = 0;
  while (request->at + length < request->size && request->data[request->at + length]) length++;
  return (const char *)take_bytes(request, length + 1);
}

void put_bytes(struct message *reply, const void *data, size_t size) {
  size = dp_min(size, reply->size - reply->at);
  dp_copy(reply->data + reply->at, data, size);
  reply->at += size;
}

void put_u32(struct message *reply, uint32_t value) { put_bytes(reply, &value, 4); }

void link_send(const uint8_t *frame, size_t size) {
  uint8_t chunk[4096];
  uint32_t crc = dp_crc32(0, frame, size);
  size_t used = 0;
  chunk[used++] = FLAG;
  for (size_t i = 0; i < size + 4; i++) {
    uint8_t byte = i < size ? frame[i] : (uint8_t)(crc >> 8 * (i - size));
    if (byte == FLAG || byte == ESCAPE || byte == '\r' || byte == '\n') {
      chunk[used++] = ESCAPE;
      byte ^= 0x40;
    }
    chunk[used++] = byte;
    if (used > sizeof chunk - 3) {
      dp_write_all(1, chunk, used);
      used = 0;
    }
  }
  chunk[used++] = FLAG;
  dp_write_all(1, chunk, used);
}

bool link_receive(void (*handle)(uint8_t *frame, size_t size)) {
  static uint8_t frame[MAX_PAYLOAD + 8];
  static size_t size, quit_matched;
  static bool escaped;
  uint8_t chunk[4096];
  long got = DP_SYS(read, 0, chunk, sizeof chunk);
  if (got <= 0) return got == -EINTR || got == -EAGAIN;
  for (long i = 0; i < got; i++) {
    uint8_t byte = chunk[i];
    /* The word counts only with its line end, which no frame holds. */
    if (!QUIT_WORD[quit_matched] && (byte == '\r' || byte == '\n')) return false;
    quit_matched = byte == FLAG ? 1 : byte && byte == (uint8_t)QUIT_WORD[quit_matched] ? quit_matched + 1 : 0;
    if (byte == FLAG) {
      /* The CRC of a body followed by its own CRC is always this value. */
      if (size >= 7 && dp_crc32(0, frame, size) == 0x2144df1c) handle(frame, size - 4);
      size = 0;
    } else if (byte != ESCAPE && size < sizeof frame) {
      frame[size++] = escaped ? byte ^ 0x40 : byte;
    }
    escaped = byte == ESCAPE;
  }
  return true;
}
