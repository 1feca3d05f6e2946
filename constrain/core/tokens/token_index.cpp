#include "tokens/token_index.hpp"

namespace constrain {
namespace {

// UTF-8 has no byte from this one on, so no token with one is ever allowed.
constexpr uint8_t kFirstUnusedByte = 0xF5;

Trie trie_of(const TokenIndex::Texts& texts) {
  std::vector<TrieEntry> entries;
  for (Token token = 0; token < texts.size(); ++token) {
    if (texts[token]) entries.push_back({*texts[token], token});
  }
  return Trie(std::move(entries));
}

bool ends_within_character(std::string_view text) {
  Decoder decoder;
  for (const char byte : text) {
    // Continuation bytes at the start belong to a character that an earlier token began.
    if (decoder.feed(byte) == Decoder::Result::kDead) decoder = {};
  }
  return decoder.pending();
}

}  // namespace

TokenIndex::TokenIndex(const Texts& tokens, const std::optional<Texts>& first_tokens,
                       std::vector<Token> eos)
    : eos_(std::move(eos)), texts_(store(tokens, storage_, false)), trie_(trie_of(texts_)) {
  const auto outside = [&](Token token) { return token >= size(); };
  if (eos_.empty() || std::any_of(eos_.begin(), eos_.end(), outside)) {
    throw std::invalid_argument("a vocabulary needs EOS ids, and each must be one of its tokens");
  }
  if (first_tokens) {
    if (first_tokens->size() != size()) {
      throw std::invalid_argument("first_tokens and tokens differ in length");
    }
    first_texts_ = store(*first_tokens, first_storage_, true);
    first_trie_ = trie_of(first_texts_);
  }

  can_escape_ = has_singles(ByteSet::of("\\u0123456789abcdefnrt"));
}

TokenIndex::Texts TokenIndex::store(const Texts& tokens, std::string& storage, bool first) {
  size_t total = 0;
  for (const auto& text : tokens) total += text ? text->size() : 0;
  // The views below stay valid because the storage never grows past this.
  storage.reserve(total);
  Texts stored(tokens.size());
  for (Token token = 0; token < tokens.size(); ++token) {
    const auto& text = tokens[token];
    // An empty token makes no progress, so only the first may be one.
    if (!text || is_eos(token) || text->size() > kLongestToken || (text->empty() && !first)) {
      continue;
    }
    if (std::any_of(text->begin(), text->end(),
                    [](uint8_t byte) { return byte >= kFirstUnusedByte; }))
      continue;
    storage += *text;
    stored[token] = std::string_view(storage).substr(storage.size() - text->size());
    longest_token_ = std::max<int64_t>(longest_token_, text->size());
    partial_characters_ = partial_characters_ || ends_within_character(*text);
    if (!first && text->size() == 1) single_bytes_.add(text->front());
  }
  return stored;
}

bool TokenIndex::lacks_wide(char32_t character) const {
  std::string bytes;
  append_utf8(bytes, character);
  if (std::all_of(bytes.begin(), bytes.end(), [&](char byte) { return single_bytes_.has(byte); })) {
    return false;
  }
  bool reached[5] = {true};
  for (size_t start = 0; start < bytes.size(); ++start) {
    uint32_t node = Trie::kRoot;
    for (size_t end = start; reached[start] && end < bytes.size(); ++end) {
      if ((node = trie_.child(node, bytes[end])) == Trie::kNone) break;
      reached[end + 1] |= trie_.ends_token(node);
    }
  }
  return !reached[bytes.size()];
}

}  // namespace constrain
