// The files that linking writes.

#include "TestLibrary.h"

#include "ingot/Link/Metadata.h"

#include <catch2/catch.hpp>

#include <cstdio>
#include <fstream>
#include <sys/mman.h>

using namespace ingot::test;
using Catch::Contains;
using Values = std::vector<float>;
namespace fs = std::filesystem;

namespace {

/// Adds the first element of each of two weights to its input.
std::string planWith(size_t elements, const std::string &name = "x") {
  return "prim.global @first : !prim.tensor<[" + std::to_string(elements) + R"(], f32>
  prim.global @second : !prim.tensor<[1], f32>
  prim.global @unused : !prim.tensor<[1], f32>
  plan.entry @forward {
    %x = plan.input 0 ")" +
         name + R"(" : !prim.tensor<[1], f32>
    %out = plan.output 0 : !prim.tensor<[1], f32>
    %first = plan.global @first
    %second = plan.global @second
    plan.launch "loop" "add" = "k_add"(%x, %first, %out : !plan.buffer, !plan.buffer, !plan.buffer)
        sizes <[1]> over #plan.tasks<1 grain 1>
    plan.launch "loop" ")" +
         name + R"(" = "k_add"(%out, %second, %out : !plan.buffer, !plan.buffer, !plan.buffer)
        sizes <[1]> over #plan.tasks<1 grain 1>
  })";
}

const Values kTen = {10}, kHundred = {100};

Recipe recipe(const std::string &file = "libtest.so") {
  return {.plan = planWith(1), .file = file, .globals = {{"first", kTen}, {"second", kHundred}}};
}

float runOnOne(TestLibrary &library) {
  Floats out({1});
  REQUIRE(Session(library).run({Floats({1}, {1})}, {out}) == INGOT_OK);
  return out.values[0];
}

std::string contents(const fs::path &path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

/// What a command prints when run in `folder`.
std::string shell(const fs::path &folder, const std::string &command) {
  const int status =
      std::system(("cd '" + folder.string() + "' && (" + command + ") >output 2>&1").c_str());
  const std::string output = contents(folder / "output");
  INFO(command << "\n" << output);
  REQUIRE(status == 0);
  return output;
}

std::string metadataOrError(const fs::path &path) {
  llvm::Expected<std::string> metadata = ingot::readMetadata(path.string());
  return metadata ? *metadata : llvm::toString(metadata.takeError());
}

} // namespace

TEST_CASE("a library is the same from any folder, and exports three symbols") {
  const TestLibrary first(recipe()), second(recipe());
  CHECK((contents(first.path) == contents(second.path)));
  CHECK(shell(first.folder, "nm -D --defined-only --format=just-symbols libtest.so") ==
        "ingot_get_api\ntest_get_api\ntest_load\n");
}

TEST_CASE("a library survives strip") {
  TestLibrary library(recipe());
  const std::string metadata = metadataOrError(library.path);
  CHECK(shell(library.folder, "strip libtest.so").empty());
  CHECK(metadataOrError(library.path) == metadata);
  CHECK(runOnOne(library) == 111);
}

TEST_CASE("two models link into one C99 program, with only their own headers") {
  TestLibrary library(recipe("libone.so"));
  Recipe other = recipe("libtwo-2.so");
  other.globals["first"] = kHundred;
  REQUIRE(library.build(other).empty());
  std::ofstream(library.folder / "main.c") << R"(
#include "one.h"
#include "two-2.h"
#include <stdio.h>

static void show(const ingot_api *api) {
  float x = 1, y = 0;
  int64_t shape[] = {1};
  DLTensor input = {&x, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, shape, NULL, 0}, output = input;
  ingot_model *model = NULL;
  ingot_context *context = NULL;
  output.data = &y;
  api->model_load(NULL, &model, NULL);
  ingot_context_create(model, NULL, &context, NULL);
  ingot_run(context, NULL, &input, 1, &output, 1, NULL, NULL);
  printf("%s %g\n", api->info->name, y);
  ingot_context_free(context);
  ingot_model_free(model);
}

int main(void) {
  show(one_get_api());
  show(two_2_get_api());
  return 0;
}
)";
  CHECK(shell(library.folder,
              "cc -std=c99 -pedantic -Wall -Wextra -Werror main.c -L. -lone "
              "-ltwo-2 -o main && LD_LIBRARY_PATH=. ./main") == "one 111\ntwo_2 201\n");
}

TEST_CASE("names stay text") {
  Recipe odd = recipe("lib@a b,\xc3\xa9.so");
  odd.plan = planWith(1, R"(*/ \22\0A#error \FF ?)"
                         R"(?/ \\)");
  TestLibrary library(odd);
  CHECK(library.api().info->entries[0]->inputs[0]->name ==
        std::string("*/ \"\n#error \xff ?\?/ \\"));
  CHECK(shell(library.folder, "cc -std=c99 -Wall -Werror -fsyntax-only ./*.h").empty());
  CHECK(runOnOne(library) == 111);
}

TEST_CASE("a failed link leaves the earlier files, and nothing else") {
  TestLibrary library(recipe());
  const std::string before = contents(library.path);
  Recipe broken = recipe();
  broken.plan = planWith(2);
  CHECK(library.build(broken) == "the weight first needs 8 bytes, but its file has 4");
  CHECK((contents(library.path) == before));
  CHECK(std::distance(fs::directory_iterator(library.folder), {}) == 2);

  CHECK_THAT(library.build(recipe("missing/libtest.so")), Contains("No such file or directory"));
  fs::create_directory(library.folder / "libfolder.so");
  CHECK_THAT(library.build(recipe("libfolder.so")), Contains("not a regular file"));
}

TEST_CASE("a size that no input gives is refused") {
  CHECK(TestLibrary().build({.plan = R"(plan.entry @forward {
    %x = plan.input 0 "x" : !prim.tensor<["s0*s1"], f32>
  })"}) == "the size s0 of 'forward' cannot be worked out from the inputs' shapes");
}

TEST_CASE("the metadata reader names what is wrong with a file") {
  const TestLibrary library(recipe());
  CHECK_THAT(metadataOrError(library.path), Contains("\"second\"") && !Contains("unused"));
  CHECK_THAT(metadataOrError(library.folder / "test.h"), Contains("not a 64-bit shared library"));
  CHECK_THAT(metadataOrError(library.folder / "absent"), Contains("cannot read"));
  CHECK_THAT(metadataOrError("/proc/self/exe"), Contains("was not compiled by ingot"));
  fs::resize_file(library.path, fs::file_size(library.path) / 2);
  CHECK_THAT(metadataOrError(library.path), Contains("truncated or damaged"));
}

// It writes 9 GB, so it runs only when asked for: LinkTest [large]
TEST_CASE("a library above 4 GB links, survives strip and runs", "[.][large]") {
  const size_t elements = (size_t{1} << 30) + 1024;
  auto *big = static_cast<float *>(mmap(nullptr, elements * sizeof(float), PROT_READ | PROT_WRITE,
                                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  big[0] = 10;
  TestLibrary library(
      {.plan = planWith(elements), .globals = {{"first", {big, elements}}, {"second", kHundred}}});
  munmap(big, elements * sizeof(float));
  CHECK(fs::file_size(library.path) > uint64_t{1} << 32);
  CHECK(shell(library.folder, "strip libtest.so").empty());
  CHECK(runOnOne(library) == 111);
}
