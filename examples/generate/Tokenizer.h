// SmolLM2's byte-level BPE. PCRE2 splits text into words, and SentencePiece merges their bytes.
#ifndef INGOT_EXAMPLES_GENERATE_TOKENIZER_H
#define INGOT_EXAMPLES_GENERATE_TOKENIZER_H

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <sentencepiece_processor.h>

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

class Tokenizer {
public:
  Tokenizer() {
    // The vocabulary spells each byte as a visible character: itself, or else one from U+0100 on.
    for (int byte = 0, spare = 0x100; byte < 256; ++byte) {
      bool visible = (byte > ' ' && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
      int code = visible ? byte : spare++;
      spellings[byte] = code < 0x80 ? std::string{char(code)}
                                    : std::string{char(0xc0 | code >> 6), char(0x80 | (code & 63))};
      bytes[spellings[byte]] = char(byte);
    }
  }

  bool load(const std::string &path) { return pieces.Load(path).ok(); }

  int64_t special(const char *name) const { return pieces.PieceToId(name); }

  /// Appends the tokens of `text`. Returns false if it is not UTF-8.
  bool encode(const std::string &text, std::vector<int64_t> &tokens) const {
    // GPT-2's pattern, except that every digit is a word of its own.
    static const char pattern[] =
        R"(\p{N}|'(?:[stmd]|re|ve|ll)| ?\p{L}+| ?[^\s\p{L}\p{N}]+|\s+(?![^\s\p{N}])|\s+)";
    int status;
    size_t offset;
    std::unique_ptr<pcre2_code, void (*)(pcre2_code *)> word(
        pcre2_compile(PCRE2_SPTR(pattern), PCRE2_ZERO_TERMINATED, PCRE2_UTF | PCRE2_UCP, &status,
                      &offset, nullptr),
        pcre2_code_free);
    std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data *)> match(
        pcre2_match_data_create(1, nullptr), pcre2_match_data_free);

    for (size_t at = 0; at < text.size();) {
      auto subject = PCRE2_SPTR(text.data());
      if (pcre2_match(word.get(), subject, text.size(), at, 0, match.get(), nullptr) < 0)
        return false;
      std::string spelled;
      for (size_t end = pcre2_get_ovector_pointer(match.get())[1]; at < end; ++at)
        spelled += spellings[uint8_t(text[at])];
      for (int id : pieces.EncodeAsIds(spelled))
        if (!pieces.IsUnknown(id))
          tokens.push_back(id);
    }
    return true;
  }

  /// The bytes of one token, which may be only part of a character.
  std::string decode(int64_t token) const {
    const std::string &piece = pieces.IdToPiece(int(token));
    std::string text;
    for (size_t at = 0, length; at < piece.size(); at += length) {
      length = uint8_t(piece[at]) < 0x80 ? 1 : 2;
      text += bytes.at(piece.substr(at, length));
    }
    return text;
  }

private:
  sentencepiece::SentencePieceProcessor pieces;
  std::array<std::string, 256> spellings;
  std::map<std::string, char> bytes;
};

#endif
