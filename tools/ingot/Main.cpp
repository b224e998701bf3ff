// The `ingot` command: parses the command line, and turns failures into messages and statuses.

#include "Commands.h"
#include "Help.h"
#include "Output.h"

#include "ingot/Support/Progress.h"

#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/PrettyStackTrace.h"

#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <csignal>
#include <fcntl.h>
#include <sstream>
#include <unistd.h>

using namespace llvm;
using namespace ingot;
using namespace ingot::cli;

namespace {

struct Command {
  const char *name;
  const char *summary;
  Action (*define)(CLI::App &);
};

constexpr Command commands[] = {
    {"compile", "Compile .pt2 archives into a shared library and its header", defineCompile},
    {"run", "Run a library on tensors from files", defineRun},
    {"inspect", "Describe an archive or a library", defineInspect},
    {"bench", "Time a library", defineBench},
    {"check", "Compare a library with golden files", defineCheck},
    {"explain", "Write a web page that leads from source lines to kernels and back", defineExplain},
    {"tune", "Measure kernel schedules on a GPU, and write a tuning file", defineTune},
    {"ops", "List the operators that ingot supports", defineOps},
    {"completion", "Print a script that completes ingot's commands in a shell", defineCompletion},
};

int fail(Fault fault, StringRef text) {
  // A message that points into the model brings its own prefix.
  bool prefixed = text.split('\n').first.contains("error: ");
  spdlog::error("{}{}", prefixed ? "" : "ingot: error: ", printableLines(text.rtrim('\n')));
  return static_cast<int>(fault);
}

int report(Error error) {
  int status = 0;
  handleAllErrors(
      std::move(error), [&](const UserError &cause) { status = fail(cause.fault, cause.text); },
      [&](const ErrorInfoBase &cause) {
        status = fail(Fault::Unsupported, "ingot: internal error: " + cause.message());
      });
  return status;
}

/// Results that did not reach stdout make any command fail.
int finish(Error result) {
  outs().flush();
  const std::error_code code = outs().error();
  outs().clear_error();
  errs().clear_error();
  const int status = report(std::move(result));
  if (!code)
    return status;
  // A reader such as `head` may leave early, which is no news to anyone.
  if (code == std::errc::broken_pipe)
    return static_cast<int>(Fault::Environment);
  return fail(Fault::Environment, "cannot write to stdout: " + code.message());
}

/// The next file to be opened would take a closed descriptor, and get what is printed there.
void holdStandardDescriptors() {
  for (const int descriptor : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO})
    if (fcntl(descriptor, F_GETFD) < 0)
      open("/dev/null", descriptor == STDERR_FILENO ? O_WRONLY : O_RDONLY);
}

[[noreturn]] void outOfMemory(void *, const char *, bool) {
  errs() << "ingot: error: out of memory\n";
  std::_Exit(static_cast<int>(Fault::Environment));
}

} // namespace

void cli::note(const Twine &text) {
  Progress::erase();
  spdlog::info("ingot: {}", printableLines(text.str()));
}
void cli::trace(const Twine &text) { spdlog::debug("ingot: {}", printableLines(text.str())); }

int main(int argc, char **argv) {
  holdStandardDescriptors();
  InitLLVM llvm(argc, argv, /*InstallPipeSignalExitHandler=*/false);
  setBugReportMsg("ingot crashed. This is a bug: please report it with the text below.\n");
  install_bad_alloc_error_handler(outOfMemory);
  // A write that fails should be reported like any other, not end the process.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  spdlog::set_default_logger(spdlog::stderr_logger_mt("ingot"));
  spdlog::set_pattern("%v");

  CLI::App app("Compiles exported PyTorch models into shared libraries.", "ingot");
  app.set_version_flag("--version", "ingot " INGOT_VERSION);
  app.require_subcommand(0, 1);
  std::vector<std::pair<CLI::App *, Action>> actions;
  for (const Command &command : commands) {
    CLI::App *parser = app.add_subcommand(command.name, command.summary);
    actions.emplace_back(parser, command.define(*parser));
    parser->add_flag_callback(
        "-q,--quiet", [] { spdlog::set_level(spdlog::level::err); }, "Print no notes or progress");
    parser->add_flag_callback(
        "-v,--verbose", [] { spdlog::set_level(spdlog::level::debug); }, "Print times too");
  }
  improveHelp(app);

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success &request) {
    std::ostringstream text;
    app.exit(request, text);
    outs() << text.str();
    return finish(Error::success());
  } catch (const CLI::ParseError &error) {
    std::vector<CLI::App *> chosen = app.get_subcommands();
    std::string command = chosen.empty() ? "ingot" : "ingot " + chosen.front()->get_name();
    return fail(Fault::BadInput, fmt::format("{} (see `{} --help`)", error.what(), command));
  }

  if (spdlog::should_log(spdlog::level::info))
    Progress::enable();
  for (auto &[parser, action] : actions)
    if (parser->parsed())
      return finish(action());
  spdlog::error("{}", StringRef(app.help()).rtrim().str());
  return static_cast<int>(Fault::BadInput);
}
