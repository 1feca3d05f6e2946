// What JSON has to know of a vocabulary: how far one token can reach into a document, and how many
// tokens the end of a string may take.
#pragma once

#include "scalars/text_rule.hpp"
#include "tokens/token_index.hpp"

namespace constrain {

class Survey {
 public:
  explicit Survey(const TokenIndex& index);

  // The most of each that one token holds.
  int64_t openers = 0, closers = 0, commas = 0;
  // Whether single-byte tokens can end any JSON text, so that every live state has an ending.
  bool complete = false;
  // Whether one token can close a key, and write a value and some of the next key.
  bool reopens_keys = false;
  // The bytes with which a key can begin in the very token that has the comma before it, as `_` in
  // `,"_`. Most tokenizers join no letter to two marks, so there are few. A quote is for no bytes.
  ByteSet key_starts;

  // Whether one token can write the last character of `key` and a quote after it.
  bool may_close_after(std::string_view key) const;

  // Enough tokens for up to this many of the letter with which an ending pads a free string.
  int64_t padding_tokens(int64_t letters) const;
  // The same facts, with bounds that count bytes and not tokens.
  Survey in_bytes() const;

  // Enough tokens to end a string, short of its quote, from this place or any that a token leads
  // to. `unused` is for a string that has to differ from others.
  int64_t ending_tokens(const TextRule& rule, const TextPlace& place, bool unused) const;
  // The same for this live place alone, where the string may equal any other.
  int64_t own_ending_tokens(const TextRule& rule, const TextPlace& place) const;
  // The part of `ending_tokens` which is for the length still missing.
  int64_t missing_tokens(const TextRule& rule, int64_t length, bool unused) const;

 private:
  // Longer than most tokens, so counting a long run block by block overstates it little.
  static constexpr int64_t kPaddingBlock = 64;

  void read(std::string_view text);
  int64_t tokens_for(Width width) const { return character_tokens_[static_cast<int>(width)]; }

  ByteSet before_quote_;
  bool escape_before_quote_ = false, begins_surrogates_ = false;
  std::array<int64_t, 3> character_tokens_;
  std::array<int64_t, kPaddingBlock + 1> padding_tokens_{};
};

}  // namespace constrain
