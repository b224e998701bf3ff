// How tightly memory planning packs. The dialect's verifier checks that each packing is sound.

#include "TestLibrary.h"

#include <catch2/catch.hpp>

#include <algorithm>
#include <random>
#include <sstream>

TEST_CASE("the workspace is within 1.15 times the peak of live bytes") {
  constexpr int kLaunches = 120;
  for (unsigned seed = 0; seed < 40; ++seed) {
    std::mt19937 random(seed);
    std::vector<std::vector<int>> reads(kLaunches);
    std::vector<int64_t> live(kLaunches);
    std::ostringstream plan;
    plan << "plan.entry @forward {\n";
    for (int i = 0; i < kLaunches; ++i) {
      // Most values are read at once, and some across a residual or skip connection.
      const int64_t bytes = (256 << random() % 6) * (1 + random() % 4);
      const unsigned reach = random() % 4 == 0 ? 20 : 3;
      const int last = std::min<int>(i + 1 + random() % reach, kLaunches - 1);
      reads[last].push_back(i);
      for (int time = i; time <= last; ++time)
        live[time] += bytes;

      std::string operands = "%" + std::to_string(i), types = "!plan.buffer";
      for (const int read : reads[i]) {
        operands += ", %" + std::to_string(read);
        types += ", !plan.buffer";
      }
      plan << "%" << i << " = plan.alloc <" << bytes << ">\n"
           << R"(plan.launch "loop" "k" = "k"()" << operands << " : " << types
           << ") sizes <[]> over #plan.tasks<1 grain 1>\n";
    }
    plan << "}";

    const int64_t peak = std::ranges::max(live);
    const int64_t workspace = ingot::test::plannedWorkspace(plan.str());
    CAPTURE(seed);
    CHECK(workspace >= peak);
    CHECK(workspace * 100 <= peak * 115);
  }
}
