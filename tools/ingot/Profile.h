// Each kernel's time against its floor, for `bench --profile`.

#ifndef INGOT_TOOLS_INGOT_PROFILE_H
#define INGOT_TOOLS_INGOT_PROFILE_H

#include "Output.h"
#include "Session.h"

namespace ingot::cli {

/// Rises only if a key changes its meaning.
constexpr int kProfileFormat = 1;

/// The `profile` of docs/origins.md, from `calls` calls on the bound tensors and fresh state.
llvm::Expected<Json> profileKernels(Session &session, const SessionOptions &options, int calls);

/// A table with a row for each distinct kernel, the costliest first.
void printProfile(const Json &profile);

} // namespace ingot::cli

#endif
