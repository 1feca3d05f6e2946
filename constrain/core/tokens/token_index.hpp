// A vocabulary's tokens, and the facts about them that the rest of the core relies on.
#pragma once

#include <optional>

#include "scalars/decoder.hpp"
#include "tokens/trie.hpp"

namespace constrain {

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
  // In bytes. A mask depends on a state only as far as a token can reach.
  int64_t longest_token() const { return longest_token_; }

  // `first` is for the first token of a document, which some tokenizers decode differently.
  bool first_differs() const { return first_trie_.has_value(); }
  const Trie& trie(bool first = false) const { return first && first_trie_ ? *first_trie_ : trie_; }
  const std::optional<std::string_view>& text(Token token, bool first) const {
    return (first && first_trie_ ? first_texts_ : texts_)[token];
  }

  // Whether some token ends within a character.
  bool has_partial_characters() const { return partial_characters_; }
  bool can_escape() const { return can_escape_; }
  bool has_single(uint8_t byte) const { return single_bytes_.has(byte); }
  bool has_singles(const ByteSet& bytes) const { return (bytes & ~single_bytes_).empty(); }
  // Whether no tokens spell the character alone. It may still occur within a longer token.
  bool lacks(char32_t character) const {
    return character < 0x80 ? !single_bytes_.has(character) : lacks_wide(character);
  }

 private:
  Texts store(const Texts& tokens, std::string& storage, bool first);
  bool lacks_wide(char32_t character) const;

  std::vector<Token> eos_;
  int64_t longest_token_ = 0;
  ByteSet single_bytes_;
  bool partial_characters_ = false, can_escape_ = false;
  std::string storage_, first_storage_;
  Texts texts_, first_texts_;
  Trie trie_;
  std::optional<Trie> first_trie_;
};

}  // namespace constrain
