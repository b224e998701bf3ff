# Writes COPY: SOURCE with WRONG in place of RIGHT whenever INGOT_PLANTED_BUG is NAME.

file(READ ${SOURCE} text)
string(FIND "${text}" "${RIGHT}" place)
if(place EQUAL -1)
  message(FATAL_ERROR "${SOURCE} no longer has `${RIGHT}`: update test/planted/CMakeLists.txt")
endif()
string(REPLACE "${RIGHT}" "(isPlanted() ? ${WRONG} : ${RIGHT})" text "${text}")
file(WRITE ${COPY} "#include <cstdlib>
#include <string_view>

static bool isPlanted() {
  const char *bug = std::getenv(\"INGOT_PLANTED_BUG\");
  return bug && bug == std::string_view(\"${NAME}\");
}

${text}")
