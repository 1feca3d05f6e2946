#include "tokens/columns.hpp"

namespace constrain {

Columns::Columns(const TokenIndex& index) : words_(index.mask_words()) {
  const auto add = [&](Bits& column, Token token) {
    column.resize(words_);
    set_bit(column.data(), token);
  };
  at_most_.assign(index.longest_token() + 1, Bits(words_));
  for (Token token = 0; token < index.size(); ++token) {
    const auto& text = index.text(token, false);
    if (!text) continue;
    Decoder decoder;
    const auto feeds = [&](char byte) { return decoder.feed(byte) != Decoder::Result::kDead; };
    if (!std::all_of(text->begin(), text->end(), feeds)) continue;
    size_t characters = 0;
    for (const uint8_t byte : *text) {
      if (!is_continuation(byte)) add((characters++ == 0 ? first_ : later_)[byte], token);
    }
    add(at_most_[characters], token);
  }
  for (size_t length = 1; length < at_most_.size(); ++length) {
    unite(at_most_[length].data(), at_most_[length - 1]);
  }

  // Children come after their parents.
  const Trie& trie = index.trie();
  below_.resize(trie.size());
  for (uint32_t node = trie.size(); node-- > 0;) {
    for (uint32_t child = trie[node].first_child; child < trie[node].children_end; ++child) {
      below_[node] |= below_[child];
      if (!is_continuation(trie.byte(child))) below_[node].add(trie.byte(child));
    }
  }
}

Bits Columns::made_of(const ByteSet& first, const ByteSet& later) const {
  Bits tokens(words_), banned(words_);
  // Whichever of a set and its complement is smaller has fewer columns to read.
  const bool most = first.has('e') && first.has(' ') && first.has(0xD0);
  if (most) tokens = at_most_.back();
  for (int byte = 0; byte < 256; ++byte) {
    if (first.has(byte) != most) unite((most ? banned : tokens).data(), first_[byte]);
    if (!later.has(byte)) unite(banned.data(), later_[byte]);
  }
  for (size_t word = 0; word < words_; ++word) tokens[word] &= ~banned[word];
  return tokens;
}

void Columns::keep_at_most(Bits& tokens, int64_t characters) const {
  const Bits& short_enough = at_most_[std::min<size_t>(characters, at_most_.size() - 1)];
  for (size_t word = 0; word < words_; ++word) tokens[word] &= short_enough[word];
}

}  // namespace constrain
