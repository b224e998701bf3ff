#include "ingot/Passes/Decompose.h"

#include <catch2/catch.hpp>

TEST_CASE("the operator table's functional rows and the lowerings correspond") {
  CHECK(ingot::findLoweringMismatches() == std::vector<std::string>());
}
