#include "tokens/token_index.hpp"

namespace constrain {
namespace {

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
    if (decoder.feed(byte, false) == Decoder::Result::kDead) decoder = {};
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

  const auto has_all = [&](ByteSet bytes) { return (bytes & ~single_bytes_).empty(); };
  ByteSet continuations;
  for (int byte = 0x80; byte < 0xC0; ++byte) continuations.add(byte);
  can_escape_ = has_all(ByteSet::of("\\u0123456789abcdefnrt"));
  complete_ = can_escape_ && has_all(ByteSet::of("{}[]\":,-.ls")) &&
              (!partial_characters_ || has_all(continuations));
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
    if (std::any_of(text->begin(), text->end(), [](uint8_t byte) { return byte >= kFirstMarker; }))
      continue;
    storage += *text;
    stored[token] = std::string_view(storage).substr(storage.size() - text->size());
    survey(*text);
    if (!first && text->size() == 1) single_bytes_.add(text->front());
  }
  return stored;
}

void TokenIndex::survey(std::string_view text) {
  TokenReach held{static_cast<int64_t>(text.size())};
  bool wide = false;
  for (size_t index = 0; index < text.size(); ++index) {
    const char byte = text[index];
    wide |= (byte & 0x80) != 0;
    held.openers += byte == '{' || byte == '[';
    held.closers += byte == '}' || byte == ']';
    held.commas += byte == ',';
    if (byte == '"' && index > 0) {
      before_quote_.add(text[index - 1]);
      escape_before_quote_ |= text.find("\\u") < index;
    }
  }
  size_t reached = 0;
  for (const char mark : {'"', ':', ',', '"'})
    reached = std::min(text.find(mark, reached), text.size()) + 1;
  reopens_keys_ |= reached < text.size();
  partial_characters_ |= wide && ends_within_character(text);
  reach_ = {std::max(reach_.bytes, held.bytes), std::max(reach_.openers, held.openers),
            std::max(reach_.closers, held.closers), std::max(reach_.commas, held.commas)};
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

bool TokenIndex::may_close_after(std::string_view key) const {
  if (key.empty() || escape_before_quote_) return true;
  const auto last = static_cast<uint8_t>(key.back());
  return before_quote_.has(last) || short_escape(last);
}

}  // namespace constrain
