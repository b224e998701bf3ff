#define _GNU_SOURCE
#include "core/payload.h"

#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

typedef enum { METADATA, IMAGES, STATES, WEIGHTS, END, NUM_SECTIONS } Section;

/// The shim defines it, through note.h.
extern const char ingot_note[] __attribute__((visibility("hidden")));
enum { NOTE_HEADER_BYTES = 20 };

static const char *section(Section which) {
  uint64_t distances[NUM_SECTIONS];
  memcpy(distances, ingot_note + NOTE_HEADER_BYTES, sizeof distances);
  return ingot_note + distances[which];
}

/// A list begins with each item's offset from the list, or 0 for an item that is left out.
static const char *item(Section which, size_t index) {
  const char *list = section(which);
  uint64_t offset = 0;
  memcpy(&offset, list + (index * sizeof offset), sizeof offset);
  return offset ? list + offset : NULL;
}

bool ingot_payload_is_whole(void) {
  static const char mark[] = "ingot end";
  // Where this process would get SIGBUS, the kernel reports EFAULT.
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0)
    return true;
  const bool readable = write(ends[1], section(END), sizeof mark) >= 0 || errno != EFAULT;
  close(ends[0]);
  close(ends[1]);
  return readable && memcmp(section(END), mark, sizeof mark) == 0;
}

const char *ingot_payload_metadata(void) { return section(METADATA); }
const char *ingot_payload_weights(void) { return section(WEIGHTS); }
const char *ingot_payload_image(size_t index) { return item(IMAGES, index); }
const char *ingot_payload_state(size_t index) { return item(STATES, index); }
