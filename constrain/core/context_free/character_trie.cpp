#include "context_free/character_trie.hpp"

namespace constrain::context_free {
namespace {

enum Kind {
  // By the characters after the first, all of them ASCII.
  kSmallLetters,
  kLetters,
  kPunctuation,
  kDelimiters,  // Those that end strings and comments.
  // With characters beyond ASCII, by what else they have.
  kOnlyWide,
  kSpaceAndWide,
  kLettersAndWide,
  kOtherWide,
  kCutOff,
  kKinds
};

Kind kind_of_byte(uint8_t byte) {
  if (byte >= 'a' && byte <= 'z') return kSmallLetters;
  if (byte >= 'A' && byte <= 'Z') return kLetters;
  return byte < ' ' || byte == '"' || byte == '\'' || byte == '\\' || byte == 0x7F ? kDelimiters
                                                                                   : kPunctuation;
}

// Nothing if it is not the start of any UTF-8 text.
std::optional<Kind> kind_of(std::string_view text) {
  Kind later = kSmallLetters;
  size_t narrow = 0;
  Decoder decoder;
  for (size_t offset = 0; offset < text.size(); ++offset) {
    const auto byte = static_cast<uint8_t>(text[offset]);
    if (decoder.feed(byte) == Decoder::Result::kDead) return std::nullopt;
    narrow += byte < 0x80;
    if (offset > 0 && byte < 0x80) later = std::max(later, kind_of_byte(byte));
  }
  if (decoder.pending()) return kCutOff;
  if (narrow == text.size()) return later;
  const auto first = static_cast<uint8_t>(text[0]);
  if (narrow == (first == ' ')) return narrow == 0 ? kOnlyWide : kSpaceAndWide;
  const bool begins_word = first == ' ' || first >= 0x80 || kind_of_byte(first) <= kLetters;
  return begins_word && later <= kLetters ? kLettersAndWide : kOtherWide;
}

size_t length_from(uint8_t lead) { return lead < 0x80 ? 1 : lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4; }

Unfinished unfinished_of(std::string_view bytes) {
  Decoder decoder;
  for (const char byte : bytes) decoder.feed(byte);
  const CharacterRange range = decoder.candidates()[0];
  Outlook blocks = Outlook::of({range});
  blocks.remove(Outlook::kUnfinished);
  return {bytes, decoder, range, blocks};
}

}  // namespace

CharacterTrie::CharacterTrie(const Trie& bytes, size_t mask_words) : nodes_(1 + kKinds) {
  // The byte trie has its tokens in order, and so has each kind.
  std::array<std::vector<uint32_t>, kKinds> places;
  for (uint32_t place = 0; place < bytes[Trie::kRoot].end; ++place) {
    const std::string_view text = bytes.text(place);
    if (text.empty()) {
      empty_.push_back(bytes.token(place));
    } else if (const auto kind = kind_of(text)) {
      places[*kind].push_back(place);
    } else if (is_continuation(text[0])) {
      continuing_.emplace_back(text[0], bytes.token(place));
    }
  }
  std::vector<std::string_view> texts;
  nodes_.reserve(bytes.size());
  nodes_[kRoot].first_child = 1, nodes_[kRoot].children_end = 1 + kKinds;
  for (uint32_t kind = 0; kind < kKinds; ++kind) {
    nodes_[1 + kind].begin = static_cast<uint32_t>(tokens_.size());
    for (const uint32_t place : places[kind]) {
      tokens_.push_back(bytes.token(place));
      texts.push_back(bytes.text(place));
    }
    nodes_[1 + kind].end = static_cast<uint32_t>(tokens_.size());
    build(1 + kind, texts, 0, mask_words);
  }
  nodes_.shrink_to_fit();
  for (const CharacterNode& node : nodes_) bits_.push_back(node.bit);
  lengths_.resize(nodes_.size());
  for (uint32_t kind = 0; kind < kKinds; ++kind) mark_lengths(1 + kind, 0);
  each_child(kRoot, Outlook::of_first_bytes(ByteSet::all()), [&](uint32_t node) {
    nodes_[node].from_here().each([&](uint8_t bit) { first_nodes_[bit].push_back(node); });
  });
}

const std::vector<uint32_t>& CharacterTrie::first_nodes_with(const Outlook& outlook) const {
  const std::vector<uint32_t>* shortest = nullptr;
  outlook.each([&](uint8_t bit) {
    if (!shortest || first_nodes_[bit].size() < shortest->size()) shortest = &first_nodes_[bit];
  });
  return *shortest;
}

bool CharacterTrie::mark_lengths(uint32_t index, uint32_t characters) {
  const CharacterNode& node = nodes_[index];
  const bool is_long = characters > kShort;
  for (uint32_t place = node.begin; is_long && place < node.own_end; ++place)
    long_tokens_.push_back(tokens_[place]);
  bool leads_to_long = false;
  for (uint32_t child = node.first_child; child < node.children_end; ++child)
    leads_to_long |= mark_lengths(child, characters + 1);
  lengths_[index] = is_long ? Lengths::kLong : leads_to_long ? Lengths::kBoth : Lengths::kShort;
  return is_long || leads_to_long;
}

void CharacterTrie::build(uint32_t node, const std::vector<std::string_view>& texts, size_t offset,
                          size_t mask_words) {
  CharacterNode built = nodes_[node];
  if (built.end - built.begin >= kManyTokens) {
    Bits& bits = large_.emplace_back(Stretch{built.begin, built.end}, Bits(mask_words)).second;
    for (uint32_t place = built.begin; place < built.end; ++place)
      set_bit(bits.data(), tokens_[place]);
  }
  built.own_end = built.begin;
  while (built.own_end < built.end && texts[built.own_end].size() == offset) ++built.own_end;
  built.first_child = static_cast<uint32_t>(nodes_.size());
  const auto bytes_at = [&](uint32_t place) {
    return texts[place].substr(offset, length_from(texts[place][offset]));
  };
  std::string_view last;
  for (uint32_t place = built.own_end; place < built.end; ++place) {
    if (const std::string_view bytes = bytes_at(place); bytes != last) {
      CharacterNode& child = nodes_.emplace_back();
      child.begin = place, last = bytes;
      if (bytes.size() == length_from(bytes[0])) {
        child.character = character_at(bytes, 0), child.bit = Outlook::bit_of(child.character);
      } else {
        const auto [known, is_new] = unfinished_numbers_.try_emplace(bytes, unfinished_.size());
        child.character = known->second, child.bit = Outlook::kUnfinished;
        if (is_new) unfinished_.push_back(unfinished_of(bytes));
      }
    }
    nodes_.back().end = place + 1;
  }
  built.children_end = static_cast<uint32_t>(nodes_.size());
  for (uint32_t child = built.first_child; child < built.children_end; ++child) {
    build(child, texts, offset + bytes_at(nodes_[child].begin).size(), mask_words);
    built.below.unite(nodes_[child].below);
    built.below.add(nodes_[child].bit);
  }
  nodes_[node] = built;
}

// Most of a large subtree is quicker to set by taking all of it, and clearing the rest.
void CharacterTrie::set_bits(const std::vector<Stretch>& stretches, uint32_t* bits) const {
  uint32_t done = 0;
  auto next = stretches.begin();
  const auto set_up_to = [&](uint32_t end) {
    for (; next != stretches.end() && next->begin < end; ++next) {
      for (uint32_t place = std::max(next->begin, done); place < std::min(next->end, end); ++place)
        set_bit(bits, tokens_[place]);
      if (next->end > end) break;
    }
    done = end;
  };
  for (const auto& [subtree, all] : large_) {
    if (subtree.begin < done) continue;
    set_up_to(subtree.begin);
    uint32_t lacking = subtree.end - subtree.begin;
    for (auto one = next; one != stretches.end() && one->begin < subtree.end; ++one)
      lacking -= std::min(one->end, subtree.end) - std::max(one->begin, done);
    if (lacking > (subtree.end - subtree.begin) / 4) continue;
    unite(bits, all);
    for (; done < subtree.end; ++next) {
      const bool is_within = next != stretches.end() && next->begin < subtree.end;
      for (const uint32_t gap_end = is_within ? next->begin : subtree.end; done < gap_end; ++done)
        clear_bit(bits, tokens_[done]);
      if (!is_within || (done = next->end) > subtree.end) break;
    }
    done = subtree.end;
  }
  set_up_to(static_cast<uint32_t>(tokens_.size()));
}

std::string CharacterTrie::text(const CharacterNode& node) const {
  if (node.is_unfinished()) return std::string(unfinished(node).bytes);
  std::string bytes;
  append_utf8(bytes, node.character);
  return bytes;
}

CharacterTries::CharacterTries(const TokenIndex& index) : later_(index.trie(), index.mask_words()) {
  if (index.first_differs()) first_.emplace(index.trie(true), index.mask_words());
  const Trie& trie = index.trie();
  for (uint32_t place = 0; place < trie[Trie::kRoot].end; ++place) {
    const std::string_view text = trie.text(place);
    if (std::none_of(text.begin(), text.end(), [](uint8_t byte) { return must_escape(byte); }))
      continue;
    unescaped.push_back(trie.token(place));
    if (text.find('\\') != std::string_view::npos) {
      with_backslash.push_back(trie.token(place));
    } else if (text[0] == '"') {
      with_first_quote.push_back(trie.token(place));
    }
  }
}

}  // namespace constrain::context_free
