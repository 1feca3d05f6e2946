// How characters are written with one vocabulary, and the ways to end a string.
#pragma once

#include <functional>

#include "scalars/text_rule.hpp"
#include "tokens/token_index.hpp"

namespace constrain {

// No ending that is longer than this is ever written out.
constexpr int64_t kLongestEnding = 1 << 20;

// What a character that the vocabulary lacks counts as, in bytes.
constexpr int64_t kLackingCost = 1000;

class Speller {
 public:
  // `complete` says that the vocabulary can write every character, if only with escapes.
  Speller(const TokenIndex& index, bool quoted, bool complete)
      : index_(index), quoted_(quoted), complete_(complete) {}

  // An enum member or a declared key has one spelling, the usual one, so that the model cannot
  // wander off into escapes. Only a character that the vocabulary lacks has a second.
  bool word_allows_hex(char32_t character) const {
    return (character < 0x20 && !short_escape(character)) || replaced(character);
  }
  bool word_allows_escape(char32_t character) const {
    return must_escape(character) || replaced(character);
  }
  bool can_write(char32_t character) const {
    if (quoted_ && index_.can_escape()) return true;
    return !(quoted_ && must_escape(character)) && !index_.lacks(character);
  }

  // The bytes that write `characters`, the first of which the decoder may have begun.
  std::string spell(std::string_view characters, Decoder decoder = {}) const;
  // The same for characters that end a string of the rule, short of its closing quote.
  std::string spell_ending(const TextRule& rule, TextPlace place, std::string characters) const;
  // Whether the decoder's pending bytes can become the character of `word` at `offset`.
  bool continues_with(const Decoder& decoder, const std::string& word, size_t offset) const;
  // The length of some bytes, where those that the vocabulary lacks count as very many.
  int64_t cost(std::string_view bytes) const;

  // Calls `visit(characters)` with each way to end the string, shortest first, until it says true.
  bool any_ending(const TextRule& rule, const TextPlace& place,
                  const std::function<bool(const std::string&)>& visit) const;
  // The characters of the shortest strings of a rule that are not used, each once. There are fewer
  // than `count` if the rule has no more, or once they have more than `most_bytes` together.
  std::vector<std::string> unused_strings(const TextRule& rule, size_t count,
                                          const std::function<bool(const std::string&)>& is_used,
                                          int64_t most_bytes = kUnbounded) const;

 private:
  friend class EndingSearch;

  bool replaced(char32_t character) const { return index_.can_escape() && index_.lacks(character); }

  const TokenIndex& index_;
  bool quoted_, complete_;
};

}  // namespace constrain
