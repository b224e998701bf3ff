// Answers a prompt with SmolLM2, greedily, and prints the text as it comes.

#include "Tokenizer.h"
#include "smollm.h"

#include <chrono>
#include <cstdio>
#include <cstdlib>

namespace {

/// The length of the key/value cache that export.py gives the model.
constexpr int64_t kCacheLength = 512;

[[noreturn]] void fail(const std::string &message) {
  std::fprintf(stderr, "error: %s\n", message.c_str());
  std::exit(EXIT_FAILURE);
}

/// The library's two entry points share one context, and so one key/value cache.
class Conversation {
public:
  Conversation() {
    must(smollm_load(nullptr, &model, &error));
    must(ingot_context_create(model, nullptr, &context, &error));
    must(ingot_device_allocate(model, kCacheLength * sizeof(int64_t), &deviceTokens, &error));
    must(ingot_device_allocate(model, sizeof(int64_t), &devicePosition, &error));
    must(ingot_device_allocate(model, sizeof(int64_t), &deviceNext, &error));
  }
  Conversation(const Conversation &) = delete;

  ~Conversation() {
    ingot_context_free(context);
    for (void *data : {deviceTokens, devicePosition, deviceNext})
      ingot_device_free(model, data);
    ingot_model_free(model);
  }

  /// Adds tokens to the cache, and returns the likeliest one to follow them.
  int64_t feed(const char *entry, const std::vector<int64_t> &tokens) {
    int64_t shape[] = {1, int64_t(tokens.size())};
    int64_t ones[] = {1, 1};
    copy(deviceTokens, tokens.data(), tokens.size(), INGOT_COPY_TO_DEVICE);
    copy(devicePosition, &position, 1, INGOT_COPY_TO_DEVICE);
    DLTensor inputs[] = {tensor(deviceTokens, 2, shape), tensor(devicePosition, 1, ones)};
    DLTensor output = tensor(deviceNext, 2, ones);
    must(ingot_run(context, entry, inputs, 2, &output, 1, nullptr, &error));
    must(ingot_synchronize(context, &error));
    position += shape[1];
    int64_t next;
    copy(&next, deviceNext, 1, INGOT_COPY_TO_HOST);
    return next;
  }

  bool full() const { return position == kCacheLength; }

private:
  void must(ingot_status status) const {
    if (status != INGOT_OK)
      fail(error.message);
  }

  void copy(void *to, const void *from, size_t count, ingot_copy_kind kind) {
    must(ingot_device_copy(model, to, from, count * sizeof(int64_t), kind, &error));
  }

  static DLTensor tensor(void *data, int32_t rank, int64_t *shape) {
    auto device = DLDeviceType(smollm_get_api()->info->device_type);
    return {data, {device, 0}, rank, {kDLInt, 64, 1}, shape, nullptr, 0};
  }

  ingot_error error;
  ingot_model *model;
  ingot_context *context;
  void *deviceTokens, *devicePosition, *deviceNext;
  int64_t position = 0;
};

/// The prompt inside the model's chat template.
std::vector<int64_t> chatTokens(const Tokenizer &tokenizer, const std::string &prompt) {
  std::vector<int64_t> tokens;
  auto begin = [&](const std::string &text) {
    tokens.push_back(tokenizer.special("<|im_start|>"));
    if (!tokenizer.encode(text, tokens))
      fail("the prompt is not UTF-8");
  };
  auto end = [&] {
    tokens.push_back(tokenizer.special("<|im_end|>"));
    tokenizer.encode("\n", tokens);
  };
  begin("system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face");
  end();
  begin("user\n" + prompt);
  end();
  begin("assistant\n");
  return tokens;
}

double seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

} // namespace

int main(int argc, char **argv) {
  int64_t limit = argc == 4 ? std::atoll(argv[3]) : kCacheLength;
  if (argc < 3 || argc > 4 || limit < 1) {
    std::fprintf(stderr, "usage: %s TOKENIZER.model PROMPT [MOST_TOKENS]\n", argv[0]);
    return 2;
  }
  Tokenizer tokenizer;
  if (!tokenizer.load(argv[1]))
    fail(std::string("cannot read a tokenizer from ") + argv[1]);
  std::vector<int64_t> prompt = chatTokens(tokenizer, argv[2]);
  if (int64_t(prompt.size()) >= kCacheLength)
    fail("the prompt leaves no room in a cache of " + std::to_string(kCacheLength) + " tokens");

  Conversation conversation;
  const double start = seconds();
  int64_t token = conversation.feed("prefill", prompt);
  const double prefilled = seconds();
  int steps = 0;
  for (const int64_t stop = tokenizer.special("<|im_end|>"); token != stop; ++steps) {
    std::string text = tokenizer.decode(token);
    std::fwrite(text.data(), 1, text.size(), stdout);
    std::fflush(stdout);
    if (steps + 1 == limit || conversation.full())
      break;
    token = conversation.feed("decode", {token});
  }
  std::puts("");
  std::fflush(stdout);
  std::fprintf(stderr, "%zu prompt tokens in %.0f ms, then %d tokens at %.1f tokens per second\n",
               prompt.size(), (prefilled - start) * 1e3, steps, steps / (seconds() - prefilled));
}
