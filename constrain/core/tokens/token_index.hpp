// A vocabulary's tokens, and the facts about them that the rest of the core relies on.
#pragma once

#include <optional>

#include "scalars/decoder.hpp"
#include "tokens/trie.hpp"

namespace constrain {

// UTF-8 has no byte from this one on, so no token with one is ever allowed, and a grammar is free
// to let them stand for special tokens.
constexpr uint8_t kFirstMarker = 0xF5;
constexpr std::string_view kMarkerBytes = "\xf5\xf6\xf7\xf8\xf9\xfa\xfb\xfc\xfd\xfe";

// The most that any one token holds. A mask depends on a state only as far as a token can reach.
struct TokenReach {
  int64_t bytes = 0, openers = 0, closers = 0, commas = 0;
};

class TokenIndex {
 public:
  using Texts = std::vector<std::optional<std::string_view>>;

  // Walks recurse once for each byte, so longer tokens are never allowed.
  static constexpr size_t kLongestToken = 512;

  TokenIndex(const Texts& tokens, const std::optional<Texts>& first_tokens, std::vector<Token> eos);
  TokenIndex(const TokenIndex&) = delete;

  size_t size() const { return texts_.size(); }
  size_t mask_words() const { return (size() + 31) / 32; }
  const std::vector<Token>& eos() const { return eos_; }
  bool is_eos(Token token) const {
    return std::find(eos_.begin(), eos_.end(), token) != eos_.end();
  }
  const TokenReach& reach() const { return reach_; }

  // `first` is for the first token of a document, which some tokenizers decode differently.
  bool first_differs() const { return first_trie_.has_value(); }
  const Trie& trie(bool first = false) const { return first && first_trie_ ? *first_trie_ : trie_; }
  const std::optional<std::string_view>& text(Token token, bool first) const {
    return (first && first_trie_ ? first_texts_ : texts_)[token];
  }

  // Whether single-byte tokens can end any JSON text, so that every live state has an ending.
  bool complete() const { return complete_; }
  bool can_escape() const { return can_escape_; }
  bool has_single(uint8_t byte) const { return single_bytes_.has(byte); }
  // Whether no tokens spell the character alone. It may still occur within a longer token.
  bool lacks(char32_t character) const {
    return character < 0x80 ? !single_bytes_.has(character) : lacks_wide(character);
  }
  // Whether one token can write the last character of `key` and a quote after it.
  bool may_close_after(std::string_view key) const;
  // Whether one token can close a key, and write a value and some of the next key.
  bool reopens_keys() const { return reopens_keys_; }

 private:
  Texts store(const Texts& tokens, std::string& storage, bool first);
  void survey(std::string_view text);
  bool lacks_wide(char32_t character) const;

  std::vector<Token> eos_;
  TokenReach reach_;
  ByteSet single_bytes_, before_quote_;
  bool reopens_keys_ = false, partial_characters_ = false, escape_before_quote_ = false;
  bool can_escape_ = false, complete_ = false;
  std::string storage_, first_storage_;
  Texts texts_, first_texts_;
  Trie trie_;
  std::optional<Trie> first_trie_;
};

}  // namespace constrain
