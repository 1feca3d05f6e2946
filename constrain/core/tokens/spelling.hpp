// How characters are written with one vocabulary, and the ways to end a string.
//
// A grammar is *spellable* if single tokens can write every byte that one of its endings may need.
// Then the first ending that comes to mind will do, and arithmetic bounds its cost. Otherwise
// endings have to steer clear of what the vocabulary lacks, and the speller says how.
#pragma once

#include <functional>

#include "scalars/text_rule.hpp"
#include "scalars/words.hpp"
#include "tokens/splitter.hpp"

namespace constrain {

// No ending that is longer than this is ever written out.
constexpr int64_t kLongestEnding = 1 << 20;

// What a character that the vocabulary lacks counts as, in bytes.
constexpr int64_t kLackingCost = 1000;

class Speller {
 public:
  Speller(const TokenIndex& index, bool quoted, bool is_spellable)
      : index_(index), quoted_(quoted), is_spellable_(is_spellable) {}

  bool is_spellable() const { return is_spellable_; }
  // How many choices to compare where the `usual` number would do, if any could be written.
  size_t numbers_to_try(size_t usual) const {
    return is_spellable_ ? usual : std::max<size_t>(usual, 10);
  }
  size_t words_to_try(size_t usual) const { return is_spellable_ ? usual : SIZE_MAX; }
  // The tokens of a piece of an ending, or else a `cost` that only serves to compare pieces.
  int64_t count(std::string_view text, Splitter& splitter) const {
    return is_spellable_ ? splitter.count(text) : cost(text);
  }
  // No sum of such counts is more than so many times the bytes of its text.
  int64_t most_overcount() const { return is_spellable_ ? 16 : kLackingCost; }

  // An enum member or a declared key has one spelling, the usual one, so that the model cannot
  // wander off into escapes. Only a character that the vocabulary lacks has a second.
  bool word_allows_hex(char32_t character) const {
    return (character < 0x20 && !short_escape(character)) || replaced(character);
  }
  bool word_allows_escape(char32_t character) const {
    return must_escape(character) || replaced(character);
  }
  // Whether a word may have the character in the way that the decoder has begun.
  bool word_allows(const Decoder& decoder, char32_t character) const {
    return !decoder.escaping() ||
           (decoder.after_backslash() ? word_allows_escape(character) : word_allows_hex(character));
  }
  bool can_write(char32_t character) const {
    if (quoted_ && index_.can_escape()) return true;
    return !(quoted_ && must_escape(character)) && !index_.lacks(character);
  }
  bool can_write(const Words& words) const;
  // Whether it can write some character of each class.
  bool can_write(const Alphabet& alphabet) const;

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
  bool quoted_, is_spellable_;
};

}  // namespace constrain
