// What the parser's own table of options says to people: help, and completion in a shell.

#ifndef INGOT_TOOLS_INGOT_HELP_H
#define INGOT_TOOLS_INGOT_HELP_H

#include "Commands.h"

namespace ingot::cli {

/// Sets the layout and the examples of the help of `app` and of its commands.
void improveHelp(CLI::App &app);

Action defineCompletion(CLI::App &command);

} // namespace ingot::cli

#endif
