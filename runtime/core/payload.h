// The data that ingot appends to a library after linking. See docs/library-format.md.

#ifndef INGOT_RUNTIME_CORE_PAYLOAD_H
#define INGOT_RUNTIME_CORE_PAYLOAD_H

#include <stdbool.h>
#include <stddef.h>

/// False if the library's file was cut short. Touching the payload would then end the process.
bool ingot_payload_is_whole(void);

const char *ingot_payload_metadata(void);
const char *ingot_payload_weights(void);
/// The cubin of one GPU kernel, or in a lazy library its source.
const char *ingot_payload_image(size_t index);
/// A state's value at export, or NULL if that is all zeros.
const char *ingot_payload_state(size_t index);

#endif // INGOT_RUNTIME_CORE_PAYLOAD_H
