#include "Help.h"

#include "ingot/Support/Target.h"

#include "llvm/ADT/StringExtras.h"

using namespace llvm;

namespace ingot::cli {
namespace {

const std::map<std::string, std::string> footers = {
    {"ingot", R"(Examples:
  ingot compile model.pt2 -o libmodel.so
  ingot run libmodel.so --input in.safetensors --output out.safetensors
  ingot compile --help

Exit status: 0 done, 1 `check` found a difference, 2 bad usage or input, 3 the model uses something
unsupported, 4 the environment (no driver, the wrong GPU, a full disk).

Environment (a switch that is 0 is off):
  INGOT_CACHE        The folder for compiled kernels (default: ~/.cache/ingot), or 0 for none
  INGOT_CC           The C compiler that links libraries (default: cc)
  INGOT_NVRTC        The path of libnvrtc.so.13
  INGOT_NUM_THREADS  The threads that a CPU library uses
  INGOT_PROGRESS     0 shows no progress on a terminal)"},
    {"compile", R"(Examples:
  ingot compile model.pt2 -o libmodel.so --target sm_90a
  ingot compile model.pt2 -o libmodel.a --weights external --depfile model.d
  ingot compile prefill=prefill.pt2 decode=decode.pt2 -o libllama.so
  ingot compile model.pt2 --emit kernel)"},
    {"run", R"(Examples:
  ingot run libmodel.so --input in.safetensors --output out.safetensors
  ingot run libmodel.so -i ids=tokens.npy -o out.npz --weights tuned.safetensors)"},
    {"inspect", "Examples:\n  ingot inspect model.pt2 --all\n  ingot inspect libmodel.so --json"},
    {"bench", "Example:\n  ingot bench libmodel.so --shape ids=8x128"},
    {"tune", "Example:\n  ingot tune model.pt2 -o tuning.json"},
    {"check", "Example:\n  ingot check libmodel.so --golden golden/ --update"},
    {"completion", R"sh(Examples:
  eval "$(ingot completion bash)"    # in ~/.bashrc
  eval "$(ingot completion zsh)"     # in ~/.zshrc, after compinit
  ingot completion fish | source     # in ~/.config/fish/config.fish)sh"}};

/// The values that an option is limited to. CLI11 only tells them through the name of its type.
std::vector<std::string> choicesOf(const CLI::Option &option) {
  const std::string type = option.get_type_name();
  SmallVector<StringRef> choices;
  SplitString(StringRef(type).split('{').second.split('}').first, choices, ",");
  return {choices.begin(), choices.end()};
}

bool takesValue(const CLI::Option &option) { return option.get_items_expected_max() > 0; }
bool isNumeric(const CLI::Option &option) {
  const std::string type = option.get_type_name();
  return type.starts_with("INT") || type.starts_with("UINT") || type.starts_with("FLOAT");
}

class Formatter : public CLI::Formatter {
public:
  std::string make_option(const CLI::Option *option, bool isPositional) const override {
    constexpr size_t kIndent = 30, kColumns = 100;
    std::string text, line = "  " + spell(*option, isPositional);
    if (line.size() + 2 > kIndent)
      text = std::exchange(line, "") + "\n";
    line.resize(kIndent - 1, ' ');
    const std::string description =
        option->get_description() + (option->get_required() && !isPositional ? " (required)" : "");
    for (const StringRef word : split(description, ' ')) {
      if (line.size() + 1 + word.size() > kColumns)
        text += std::exchange(line, std::string(kIndent - 1, ' ')) + "\n";
      line += " " + word.str();
    }
    return text + line + "\n";
  }

private:
  static std::string spell(const CLI::Option &option, bool isPositional) {
    const std::string choices = join(choicesOf(option), "|");
    if (isPositional)
      return choices.empty() ? option.get_name(true) : choices;
    std::string text = join(split(option.get_name(false, true), ','), ", ");
    if (!takesValue(option))
      return text;
    if (!choices.empty())
      return text + " " + choices;
    return text + " " + (isNumeric(option) ? "N" : StringRef(option.get_single_name()).upper());
  }
};

// Each script asks ingot itself, so it never goes out of date. With no answer, it offers files.
const std::map<std::string, std::string> scripts = {{"bash", R"(_ingot() {
  mapfile -t COMPREPLY < <("$1" completion bash -- "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null)
}
complete -o default -F _ingot ingot
)"},
                                                    {"zsh", R"sh(_ingot() {
  local -a found
  found=(${(f)"$($words[1] completion zsh -- "${(@)words[2,CURRENT]}" 2>/dev/null)"})
  if (($#found)); then compadd -a found; else _files; fi
}
compdef _ingot ingot
)sh"},
                                                    {"fish", R"(function __ingot_complete
    set -l words (commandline -opc)
    set -l current (commandline -ct)
    set -l found (command ingot completion fish -- $words[2..] "$current" 2>/dev/null)
    if set -q found[1]
        printf '%s\n' $found
    else
        __fish_complete_path "$current"
    end
end
complete -c ingot -f -a '(__ingot_complete)'
)"}};

std::vector<std::string> valuesOf(const CLI::Option &option) {
  if (!option.check_lname("target"))
    return choicesOf(option);
  constexpr int kBeyondAnyArchitecture = 200;
  std::vector<std::string> targets = {"cpu"};
  for (int arch = 1; arch < kBeyondAnyArchitecture; ++arch)
    if (const auto target = expectedToOptional(Target::parse("sm_" + utostr(arch))))
      targets.push_back(target->name());
  return targets;
}

/// What could stand in the place of `word`, after `before`.
std::vector<std::string> listCandidates(const CLI::App &app, ArrayRef<std::string> before,
                                        StringRef word) {
  const auto commands = app.get_subcommands([&](const CLI::App *command) {
    return before.empty() || command->get_name() == before.front();
  });
  if (before.empty() && !word.starts_with("-"))
    return {map_iterator(commands.begin(), std::mem_fn(&CLI::App::get_name)),
            map_iterator(commands.end(), std::mem_fn(&CLI::App::get_name))};
  const CLI::App &command = before.empty() || commands.empty() ? app : *commands.front();

  std::vector<std::string> candidates;
  const auto [flag, value] = word.split('=');
  for (const CLI::Option *option : command.get_options()) {
    if (option->get_group().empty())
      continue;
    if (option->nonpositional() && takesValue(*option)) {
      if (!before.empty() && before.back().starts_with("-") && option->check_name(before.back()))
        return valuesOf(*option);
      if (flag != word && flag.starts_with("--") && option->check_name(flag.str()))
        for (const std::string &choice : valuesOf(*option))
          candidates.push_back((flag + "=" + choice).str());
    }
    if (word.starts_with("-"))
      for (const std::string &name : option->get_lnames())
        candidates.push_back("--" + name);
    else if (option->get_positional())
      append_range(candidates, choicesOf(*option));
  }
  return candidates;
}

void complete(const CLI::App &app, std::vector<std::string> words) {
  // Bash makes three words of --flag=value, and replaces only the last.
  if (words.back() == "=")
    words.back().clear();
  std::erase(words, "=");
  for (const std::string &candidate :
       listCandidates(app, ArrayRef(words).drop_back(), words.back()))
    if (candidate.starts_with(words.back()))
      outs() << candidate << '\n';
}

} // namespace

void improveHelp(CLI::App &app) {
  std::vector<CLI::App *> parsers = app.get_subcommands({});
  parsers.push_back(&app);
  for (CLI::App *parser : parsers) {
    parser->formatter(std::make_shared<Formatter>());
    if (const auto footer = footers.find(parser->get_name()); footer != footers.end())
      parser->footer(footer->second);
  }
}

Action defineCompletion(CLI::App &command) {
  struct Options {
    std::string shell;
    std::vector<std::string> words;
  };
  auto options = std::make_shared<Options>();
  command.add_option("shell", options->shell, "The shell to print a script for")
      ->check(CLI::IsMember(scripts))
      ->required();
  command.add_option("words", options->words,
                     "After --, a command line whose last word to complete; the scripts use this");
  return [options, &command] {
    if (options->words.empty())
      outs() << scripts.at(options->shell);
    else
      complete(*command.get_parent(), options->words);
    return Error::success();
  };
}

} // namespace ingot::cli
