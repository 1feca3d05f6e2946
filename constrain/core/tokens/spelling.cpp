#include "tokens/spelling.hpp"

#include <unordered_set>

namespace constrain {
namespace {

// The printable ASCII characters, in the order in which an ending prefers them.
constexpr std::string_view kPreferred =
    "abcdefghijklmnopqrstuvwxyz0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ_-.,:;/+*=!?#$%&'()<>@[]^`{|}~ "
    "\"\\";
// Where characters cannot be written, the search may wander. These bound it.
constexpr int64_t kWastedSteps = 2000;
constexpr char32_t kTriesInRange = 256;

}  // namespace

// A depth-first search, repeated with a growing bound on the length.
class EndingSearch {
 public:
  using Visit = std::function<bool(const std::string&)>;

  // `strict` leaves out the characters that the vocabulary cannot write on their own.
  EndingSearch(const Speller& speller, const TextRule& rule, const TextPlace& place, bool strict)
      : speller_(speller), rule_(rule), place_(place), strict_(strict) {}

  bool run(const Visit& visit) {
    for (bound_ = place_.decoder.pending(); bound_ <= kLongestEnding; bound_ = next_bound_) {
      next_bound_ = kUnbounded;
      int64_t steps_left = kWastedSteps + bound_;
      std::string characters;
      std::vector<Level> path{{place_.state, 0, 0}};
      while (!path.empty()) {
        const auto depth = static_cast<int64_t>(path.size()) - 1;
        Level& level = path.back();
        characters.resize(level.bytes);
        if (depth == bound_ && rule_.accepts(level.state, place_.length + depth)) {
          found_any_ = true;
          if (visit(characters)) return true;
          steps_left = kWastedSteps + bound_;
        }
        const std::optional<char32_t> character = next_character(level, depth);
        if (!character) {
          path.pop_back();
          continue;
        }
        if (--steps_left < 0 && !(speller_.quoted_ && speller_.index_.can_escape())) return false;
        append_utf8(characters, *character);
        path.push_back({rule_.dfa().after(level.state, *character), characters.size(), 0});
      }
      if (strict_ && !found_any_ && ++empty_rounds_ > rule_.dfa().size()) return false;
    }
    return false;
  }

 private:
  struct Level {
    int32_t state;
    size_t bytes;
    uint32_t cursor;  // Counts through the preferred characters, then through all code points.
  };

  bool within_bound(int32_t target, int64_t depth) {
    const int64_t length = place_.length + depth + 1;
    if (!rule_.live(target, length)) return false;
    const int64_t total = depth + 1 + rule_.shortest_ending(target, length);
    if (total > bound_) next_bound_ = std::min(next_bound_, total);
    return total <= bound_;
  }

  std::optional<char32_t> next_character(Level& level, int64_t depth) {
    const Dfa& dfa = rule_.dfa();
    const bool begun = depth == 0 && place_.decoder.pending();
    const auto preferred = static_cast<uint32_t>(kPreferred.size());
    const auto writable = [&](char32_t character) {
      return begun || !strict_ || speller_.can_write(character);
    };
    // A begun character takes the lowest candidate, whose remaining bytes are the same for all
    // decoders of one syntax.
    if (begun) level.cursor = std::max(level.cursor, preferred);
    while (level.cursor < preferred) {
      const char32_t character = kPreferred[level.cursor++];
      if (writable(character) && within_bound(dfa.after(level.state, character), depth)) {
        return character;
      }
    }

    SmallVector<CharacterRange, 3> ranges;
    if (begun) {
      ranges = place_.decoder.candidates();
    } else {
      ranges.push_back({0, 0x1F});
      ranges.push_back({0x7F, kLastCharacter});
    }
    char32_t character = 0;
    for (CharacterRange range : ranges) {
      range.first = std::max<char32_t>(range.first, level.cursor - preferred);
      if (range.first <= range.last &&
          dfa.any_step(level.state, range, [&](int32_t target, CharacterRange part) {
            if (!within_bound(target, depth)) return false;
            part.last = std::min<char32_t>(part.last, part.first + kTriesInRange);
            for (character = part.first; character <= part.last; ++character) {
              if (writable(character)) return true;
            }
            return false;
          })) {
        level.cursor = preferred + character + 1;
        return character;
      }
    }
    return std::nullopt;
  }

  const Speller& speller_;
  const TextRule& rule_;
  const TextPlace& place_;
  bool strict_;
  bool found_any_ = false;
  int64_t bound_ = 0, next_bound_ = 0, empty_rounds_ = 0;
};

bool Speller::can_write(const Words& words) const {
  return !words.any_character([&](char32_t character) { return !can_write(character); });
}

bool Speller::can_write(const Alphabet& alphabet) const {
  const auto has_writable = [&](CharacterRange range) {
    const char32_t last = std::min<char32_t>(range.last, range.first + 127);
    for (char32_t character = range.first; character <= last; ++character) {
      if (can_write(character)) return true;
    }
    return false;
  };
  return std::all_of(alphabet.classes().begin() + 1, alphabet.classes().end(),
                     [&](const CharacterSet& members) {
                       return std::any_of(members.begin(), members.end(), has_writable);
                     });
}

std::string Speller::spell(std::string_view characters, Decoder decoder) const {
  std::string bytes;
  for (size_t offset = 0; offset < characters.size(); decoder = {}) {
    const char32_t character = character_at(characters, offset);
    decoder.spell(character, quoted_ && word_allows_escape(character), bytes);
    offset += utf8_length(character);
  }
  return bytes;
}

std::string Speller::spell_ending(const TextRule& rule, TextPlace place,
                                  std::string characters) const {
  std::string bytes = spell(characters, place.decoder);
  if (!quoted_ || !index_.lacks('"')) return bytes;
  // Some word-piece vocabularies have a quote only after a space.
  characters += ' ';
  for (size_t offset = 0; offset < characters.size() && place.state != kDead; ++place.length) {
    const char32_t character = character_at(characters, offset);
    place.state = rule.dfa().after(place.state, character);
    offset += utf8_length(character);
  }
  const bool fits = rule.live(place.state, place.length) && rule.accepts(place.state, place.length);
  return fits ? bytes + ' ' : bytes;
}

bool Speller::continues_with(const Decoder& decoder, const std::string& word, size_t offset) const {
  if (!decoder.pending()) return true;
  if (offset == word.size()) return false;
  const char32_t character = character_at(word, offset);
  if (!word_allows(decoder, character)) return false;
  const auto ranges = decoder.candidates();
  return std::any_of(ranges.begin(), ranges.end(), [&](CharacterRange range) {
    return range.first <= character && character <= range.last;
  });
}

int64_t Speller::cost(std::string_view bytes) const {
  auto total = static_cast<int64_t>(bytes.size());
  if (quoted_ && is_spellable_) return total;
  if (Splitter(index_).count(bytes) != kUnbounded) return total;
  for (size_t offset = 0; offset < bytes.size();) {
    const char32_t character = character_at(bytes, offset);
    total += kLackingCost * index_.lacks(character);
    offset += utf8_length(character);
  }
  return total;
}

bool Speller::any_ending(const TextRule& rule, const TextPlace& place,
                         const std::function<bool(const std::string&)>& visit) const {
  EndingSearch strict(*this, rule, place, true);
  if (strict.run(visit)) return true;
  // A character that has no token of its own may still be part of a longer one.
  return !(quoted_ && index_.can_escape()) && EndingSearch(*this, rule, place, false).run(visit);
}

std::vector<std::string> Speller::unused_strings(
    const TextRule& rule, size_t count, const std::function<bool(const std::string&)>& is_used,
    int64_t most_bytes) const {
  std::vector<std::string> strings;
  std::unordered_set<std::string> listed;
  any_ending(rule, {0, 0, {}}, [&](const std::string& characters) {
    // Where the vocabulary cannot escape, the search starts over with more characters.
    const bool is_new = (quoted_ && index_.can_escape()) || listed.insert(characters).second;
    if (!is_new || is_used(characters)) return false;
    strings.push_back(characters);
    return strings.size() == count || (most_bytes -= characters.size()) < 0;
  });
  return strings;
}

}  // namespace constrain
