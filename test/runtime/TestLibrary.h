// Builds a library from the text of a plan, and loads it.

#ifndef INGOT_TEST_RUNTIME_TESTLIBRARY_H
#define INGOT_TEST_RUNTIME_TESTLIBRARY_H

#include "ingot/ingot.h"

#include <filesystem>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace ingot::test {

struct Recipe {
  std::string plan;
  std::string target = "cpu";
  std::string file = "libtest.so";
  std::map<std::string, std::span<const float>> globals;
  std::vector<std::string> images; ///< Of a GPU's kernels, in order of first use
};

/// A temporary folder, and the library that was last built in it.
class TestLibrary {
public:
  TestLibrary();
  /// Aborts unless the library builds.
  explicit TestLibrary(const Recipe &recipe);
  TestLibrary(const TestLibrary &) = delete;
  TestLibrary &operator=(const TestLibrary &) = delete;
  ~TestLibrary();

  /// The error's message, or nothing.
  std::string build(const Recipe &recipe);
  /// Opens the library unless it is open.
  const ingot_api &api();
  void close();

  std::filesystem::path folder, path;

private:
  void *handle = nullptr;
};

/// The metadata's `workspace_bytes` for a plan, without building it.
int64_t plannedWorkspace(const std::string &plan);

/// Bytes in use from malloc.
size_t heapInUse();

/// A model and one context of it.
struct Session {
  explicit Session(TestLibrary &library, uint32_t flags = 0,
                   const ingot_allocator *allocator = nullptr);
  Session(const Session &) = delete;
  Session &operator=(const Session &) = delete;
  ~Session();

  ingot_status run(std::vector<DLTensor> inputs, std::vector<DLTensor> outputs,
                   const char *entry = nullptr, void *stream = nullptr);
  std::string message() const { return error.message; }

  ingot_status status = INGOT_OK; ///< Of loading and of making the context
  ingot_error error{};
  ingot_model *model = nullptr;
  ingot_context *context = nullptr;
};

/// Contiguous floats on the host.
struct Floats {
  Floats(std::vector<int64_t> shape, std::vector<float> values = {});
  operator DLTensor();

  std::vector<int64_t> shape;
  std::vector<float> values;
};

} // namespace ingot::test

#endif
