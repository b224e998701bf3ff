#include "core/payload.h"

#include <stdint.h>
#include <string.h>

typedef enum { METADATA, IMAGES, STATES, WEIGHTS, NUM_SECTIONS } Section;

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

const char *ingot_payload_metadata(void) { return section(METADATA); }
const char *ingot_payload_weights(void) { return section(WEIGHTS); }
const char *ingot_payload_image(size_t index) { return item(IMAGES, index); }
const char *ingot_payload_state(size_t index) { return item(STATES, index); }
