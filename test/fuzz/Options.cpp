// The sanitizers' settings in every fuzzer.

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)

/// LLVM and MLIR come as archives without instrumentation. Their copies of an inline allocator or
/// container would not undo the poisoning that an instrumented copy does.
extern "C" const char *__asan_default_options() {
  return "allow_user_poisoning=0:detect_container_overflow=0:quarantine_size_mb=32";
}

extern "C" const char *__ubsan_default_options() { return "print_stacktrace=1"; }

// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
