/* Embeds sentences with MiniLM and prints the cosine similarity of every pair. It reads what
 * `prepare.py tokenize` prints: on each line token ids, a tab, and the sentence. */

#define _POSIX_C_SOURCE 200809L

#include "../example.h"
#include "minilm.h"

#include <string.h>

/* The limits that prepare.py exports the model with. */
enum { MAX_SENTENCES = 64, MAX_TOKENS = 256 };

typedef struct {
  char text[72];
  int64_t ids[MAX_TOKENS];
  int64_t length;
} Sentence;

static Sentence sentences[MAX_SENTENCES];

static void refuse(int64_t line, const char *problem) {
  fprintf(stderr, "error: line %d: %s\n", (int)line, problem);
  exit(EXIT_FAILURE);
}

/* Returns what is wrong with the line, or NULL. */
static const char *parse(char *line, Sentence *sentence) {
  char *tab = strchr(line, '\t');
  if (!tab)
    return "expected token ids, a tab and the sentence";
  snprintf(sentence->text, sizeof sentence->text, "%.*s", (int)strcspn(tab + 1, "\n"), tab + 1);
  *tab = '\0';
  for (char *end; *line; line = end) {
    if (sentence->length == MAX_TOKENS)
      return "too many tokens";
    sentence->ids[sentence->length++] = strtoll(line, &end, 10);
    if (end == line)
      return "a token id is not a number";
  }
  return sentence->length ? NULL : "no token ids";
}

static int64_t read_sentences(void) {
  char *line = NULL;
  size_t capacity = 0;
  int64_t count = 0;
  for (; getline(&line, &capacity, stdin) > 0; ++count) {
    const char *problem =
        count < MAX_SENTENCES ? parse(line, &sentences[count]) : "too many sentences";
    if (problem)
      refuse(count + 1, problem);
  }
  free(line);
  if (count == 0)
    refuse(1, "no sentences");
  return count;
}

/* Returns one unit vector for each sentence, and their length in `width`. */
static float *embed(ingot_model *model, int64_t count, int64_t *width) {
  int64_t longest = 0;
  for (int64_t i = 0; i < count; ++i)
    longest = sentences[i].length > longest ? sentences[i].length : longest;

  static int64_t tokens[MAX_SENTENCES * MAX_TOKENS];
  static int64_t mask[MAX_SENTENCES * MAX_TOKENS];
  for (int64_t i = 0; i < count; ++i)
    for (int64_t j = 0; j < longest; ++j) {
      tokens[i * longest + j] = sentences[i].ids[j];
      mask[i * longest + j] = j < sentences[i].length;
    }

  int64_t input_shape[] = {count, longest};
  int64_t output_shape[2];
  DLTensor inputs[] = {upload(model, tokens, int64, 2, input_shape),
                       upload(model, mask, int64, 2, input_shape)};
  float *vectors = run(model, inputs, 2, output_shape);
  ingot_device_free(model, inputs[0].data);
  ingot_device_free(model, inputs[1].data);
  *width = output_shape[1];
  return vectors;
}

int main(void) {
  int64_t count = read_sentences();
  ingot_model *model;
  must(minilm_load(NULL, &model, &error));
  int64_t width;
  float *vectors = embed(model, count, &width);

  for (int64_t i = 0; i < count; ++i) {
    for (int64_t j = 0; j < count; ++j) {
      float similarity = 0;
      for (int64_t k = 0; k < width; ++k)
        similarity += vectors[i * width + k] * vectors[j * width + k];
      printf("%7.4f ", similarity);
    }
    printf(" %s\n", sentences[i].text);
  }

  free(vectors);
  ingot_model_free(model);
  return EXIT_SUCCESS;
}
