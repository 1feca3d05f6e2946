#include "json/survey.hpp"

#include <numeric>

#include "tokens/spelling.hpp"
#include "tokens/splitter.hpp"

namespace constrain {
namespace {

// The bytes of "\u0000", and of a surrogate pair.
constexpr int64_t kEscapeBytes = 6, kPairBytes = 12;

ByteSet bytes_between(int first, int last) {
  ByteSet bytes;
  for (int byte = first; byte <= last; ++byte) bytes.add(byte);
  return bytes;
}

}  // namespace

Survey::Survey(const TokenIndex& index) {
  for (Token token = 0; token < index.size(); ++token) {
    if (const auto& text = index.text(token, false)) read(*text);
    if (const auto& text = index.text(token, true); text && index.first_differs()) read(*text);
  }
  const bool has_continuations = index.has_singles(bytes_between(0x80, 0xBF));
  complete = index.can_escape() && index.has_singles(ByteSet::of("{}[]\":,-.ls")) &&
             (has_continuations || !index.has_partial_characters());

  // A character that has no tokens of its own is escaped.
  const bool has_ascii = index.has_singles(bytes_between(' ', '~'));
  const bool has_all = has_continuations && index.has_singles(bytes_between(0xF0, 0xF4));
  character_tokens_ = {has_ascii ? 1 : kEscapeBytes, has_ascii ? 2 : kEscapeBytes,
                       has_all ? kEscapeBytes : kPairBytes};
  Splitter splitter(index);
  for (size_t letters = 1; letters < padding_tokens_.size(); ++letters) {
    padding_tokens_[letters] =
        std::max(padding_tokens_[letters - 1], splitter.count(std::string(letters, 'a')));
  }
}

Survey Survey::in_bytes() const {
  Survey copy = *this;
  std::iota(copy.padding_tokens_.begin(), copy.padding_tokens_.end(), 0);
  return copy;
}

void Survey::read(std::string_view text) {
  int64_t own_openers = 0, own_closers = 0, own_commas = 0;
  for (size_t index = 0; index < text.size(); ++index) {
    const char byte = text[index];
    own_openers += byte == '{' || byte == '[';
    own_closers += byte == '}' || byte == ']';
    own_commas += byte == ',';
    if (byte == '"' && index > 0) {
      before_quote_.add(text[index - 1]);
      escape_before_quote_ |= text.find("\\u") < index;
    }
    if (byte == '\\') {
      begins_surrogates_ |=
          starts_with(text.substr(index), "\\ud") || starts_with(text.substr(index), "\\uD");
    }
  }
  openers = std::max(openers, own_openers), closers = std::max(closers, own_closers);
  commas = std::max(commas, own_commas);
  if (own_commas == 0) return;
  for (size_t comma = text.find(','); comma != text.npos; comma = text.find(',', comma + 1)) {
    const size_t quote = text.find_first_not_of(" \n\t", comma + 1);
    if (quote >= text.size() - 1 || text[quote] != '"') continue;
    key_starts.add(text[quote + 1]);
    if (text[quote + 1] == '\\') key_starts.add('/');
    if (starts_with(text.substr(quote + 1), "\\u")) key_starts = ByteSet::all();
  }
  size_t reached = 0;
  for (const char mark : {'"', ':', ',', '"'}) {
    reached = std::min(text.find(mark, reached), text.size()) + 1;
  }
  reopens_keys |= reached < text.size();
}

bool Survey::may_close_after(std::string_view key) const {
  if (key.empty() || escape_before_quote_) return true;
  const auto last = static_cast<uint8_t>(key.back());
  return before_quote_.has(last) || short_escape(last);
}

int64_t Survey::padding_tokens(int64_t letters) const {
  // Never more than a token for each letter, since `own_ending_tokens` counts on that.
  return plus(times(letters / kPaddingBlock, padding_tokens_.back()),
              padding_tokens_[letters % kPaddingBlock]);
}

int64_t Survey::missing_tokens(const TextRule& rule, int64_t length, bool unused) const {
  const int64_t missing = rule.minimum() - length;
  if (missing <= 0) return 0;
  if (missing > kLongestEnding) return kUnbounded;
  if (rule.dfa().universal()) return padding_tokens(missing);
  return missing * tokens_for(unused ? rule.width() : rule.preferred_width());
}

int64_t Survey::ending_tokens(const TextRule& rule, const TextPlace& place, bool unused) const {
  // A token may stop within a character. A free string finishes that as briefly as it can.
  const bool is_brief = rule.dfa().universal() && !place.decoder.pending() && !begins_surrogates_;
  const int64_t begun = (is_brief ? kEscapeBytes : kPairBytes) - 1;
  const int64_t rest =
      unused ? times(rule.unused_ending(), tokens_for(rule.width()))
             : rule.farthest_ending(place.state, place.length) * tokens_for(rule.preferred_width());
  return plus(begun + missing_tokens(rule, place.length, unused), rest);
}

int64_t Survey::own_ending_tokens(const TextRule& rule, const TextPlace& place) const {
  if (place.decoder.pending()) return ending_tokens(rule, place, false);
  const int64_t characters = rule.shortest_ending(place.state, place.length);
  return characters >= kLongestEnding ? kUnbounded
                                      : characters * tokens_for(rule.preferred_width());
}

}  // namespace constrain
