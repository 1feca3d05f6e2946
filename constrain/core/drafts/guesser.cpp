#include "drafts/guesser.hpp"

#include <tuple>

#include "support/characters.hpp"

namespace constrain {
namespace {

constexpr size_t kMostKeys =
    8;  // The next key is nearly always among the first few after the last.
constexpr size_t kMostNames = 6, kMostNumbers = 64, kLongestGap = 64;
// So many tries outweigh what is usual: a few of one output, and more of all that share habits.
constexpr float kOwnWeight = 3, kSharedWeight = 20;
// A key's last value is the first guess if it has come again this often.
constexpr float kOftenRepeated = 0.45f;

bool has_newline(std::string_view text) { return text.find('\n') != text.npos; }

template <typename Map>
const typename Map::mapped_type* find(const Map& map, uint64_t key) {
  const auto found = map.find(key);
  return found == map.end() ? nullptr : &found->second;
}

float repeat_chance(const Habits::Value& value) {
  return value.repeats.chance(is_letter(value.text[0]) ? 0.6f : 0.3f, 2);
}

}  // namespace

DeclaredKeys::DeclaredKeys(std::vector<std::pair<std::string, Keys>> lists)
    : lists_(std::move(lists)) {
  for (const auto& [name, keys] : lists_) {
    const uint64_t owner = name.empty() ? 0 : hash_of(name);
    by_owner_[owner].push_back({owner, &keys, 0});
    for (size_t index = 0; index < keys.size(); ++index)
      after_key_[hash_of(keys[index])].push_back({owner, &keys, index + 1});
  }
}

const std::vector<DeclaredKeys::Place>& DeclaredKeys::after(uint64_t key, uint64_t owner) const {
  static const std::vector<Place> kNowhere;
  const auto* places = key ? find(after_key_, key) : find(by_owner_, owner);
  return places ? *places : kNowhere;
}

struct Guesser::Turn {
  std::string_view text;
  const Cursor& cursor;
  Taker& taker;

  std::string_view blanks() const {
    return text.substr(cursor.gap_start, cursor.start - cursor.gap_start);
  }
  std::string_view begun() const { return text.substr(cursor.start); }
  std::string_view gap_of(const Cursor::Level& level) const {
    return text.substr(level.gap_start, level.gap_size);
  }
  // The gap of the nearest container around the open one that has its members on lines.
  std::string_view outer_line() const {
    for (auto level = cursor.levels.end() - 1; level != cursor.levels.begin();) {
      if (has_newline(gap_of(*--level))) return gap_of(*level);
    }
    return "\n";
  }
};

Guesser::Guesser(std::shared_ptr<const DeclaredKeys> declared, std::string_view prompt)
    : declared_(std::move(declared)), copier_(prompt) {
  Cursor(0, false).read(prompt, *this);
  source_ = Source::kOutput;
}

void Guesser::share(std::shared_ptr<Habits> habits) { shared_ = std::move(habits); }

void Guesser::imagine(std::string_view text, Cursor& cursor) {
  if (std::exchange(source_, Source::kGuess) != Source::kGuess)
    next_mentions_ = {copier_.numbers.next, copier_.names.next};
  cursor.read(text, *this);
}

void Guesser::forget_guesses() {
  if (std::exchange(source_, Source::kOutput) == Source::kGuess)
    std::tie(copier_.numbers.next, copier_.names.next) = next_mentions_;
}

void Guesser::gap(const Cursor& before, std::string_view blanks) {
  if (source_ == Source::kGuess || blanks.size() > kLongestGap) return;
  for (Habits* habits : {&own_, shared_.get()}) {
    if (!habits) continue;
    Spacing& spacing = habits->spacing;
    if (before.last == Cursor::Last::kBracket) {
      if (!spacing.is_known && shared_) spacing = this->spacing();
      spacing.is_known |= source_ == Source::kOutput;
      (before.is_in_object() ? spacing.breaks_objects : spacing.breaks_arrays) =
          has_newline(blanks);
      if (before.levels.size() == 1 && has_newline(blanks))
        spacing.indent = blanks.substr(blanks.rfind('\n') + 1);
    } else if (before.last == Cursor::Last::kColon && !has_newline(blanks)) {
      spacing.after_colon = blanks;
    } else if (before.last == Cursor::Last::kComma && !has_newline(blanks)) {
      spacing.after_comma = blanks;
    }
  }
}

void Guesser::key(Spot after, std::string_view text) {
  if (source_ == Source::kGuess) return;
  own_.note_key(after, text);
  if (shared_) shared_->note_key(after, text);
}

void Guesser::scalar(Spot spot, std::string_view text) {
  if (source_ == Source::kPrompt) return;
  text[0] == '"' ? copier_.names.use(text.substr(1)) : copier_.numbers.use(text);
  if (source_ == Source::kGuess) return;
  own_.note_value(spot, text);
  if (shared_) shared_->note_value(spot, text);
}

// What the model itself has written says more than what its prompt shows.
const Spacing& Guesser::spacing() const {
  return !own_.spacing.is_known && shared_ && shared_->spacing.is_known ? shared_->spacing
                                                                        : own_.spacing;
}

const std::string* Guesser::next_key(Spot spot) const {
  const std::string* own = find(own_.next_keys, spot);
  return own || !shared_ ? own : find(shared_->next_keys, spot);
}

const Habits::Value* Guesser::last_value(Spot spot) const {
  const Habits::Value* own = find(own_.values, spot);
  return own || !shared_ ? own : find(shared_->values, spot);
}

float Guesser::chance(GuessKind kind, Spot spot) const {
  if (const auto* value = kind.index == guesses::kSameValue.index ? last_value(spot) : nullptr)
    return repeat_chance(*value);
  const auto [index, usual] = kind;
  return own_.records[index].chance(
      shared_ ? shared_->records[index].chance(usual, kSharedWeight) : usual, kOwnWeight);
}

void Guesser::score(GuessKind kind, bool is_right) {
  own_.records[kind.index].add(is_right);
  if (shared_) shared_->records[kind.index].add(is_right);
}

void Guesser::guess(std::string_view text, const Cursor& cursor, Taker& taker) {
  const Turn turn{text, cursor, taker};
  if (!cursor.is_active) {
    copier_.continue_text(text, taker);
  } else if (cursor.expects_key()) {
    keys(turn);
  } else if (cursor.expects_value()) {
    values(turn);
  } else {
    punctuation(turn, turn.blanks());
  }
}

bool Guesser::offer(const Turn& turn, std::string_view gap, std::string_view lexeme,
                    GuessKind kind) {
  const std::string_view blanks = turn.blanks(), begun = turn.begun();
  if (begun.empty() && gap.size() > blanks.size() && starts_with(gap, blanks)) {
    joined_.assign(gap.substr(blanks.size())).append(lexeme);
    if (turn.taker.offer(joined_, kind)) return true;
  }
  return lexeme.size() > begun.size() && starts_with(lexeme, begun) &&
         turn.taker.offer(lexeme.substr(begun.size()), kind);
}

// Those of the same owner come first.
template <typename Visit>
bool Guesser::each_declared_key(const Cursor& cursor, Visit visit) const {
  const auto& places = declared_->after(cursor.level().key, cursor.level().owner);
  size_t count = 0;
  for (const bool is_own : {true, false}) {
    for (size_t index = 0; index < std::min(places.size(), kMostKeys); ++index) {
      const auto& [owner, keys, next] = places[index];
      if ((owner == cursor.level().owner) != is_own) continue;
      for (size_t key = next; key < keys->size() && count++ < kMostKeys; ++key) {
        if (visit((*keys)[key])) return true;
      }
    }
  }
  return false;
}

bool Guesser::keys(const Turn& turn) {
  const bool is_laid_out = spacing().is_known || turn.text.size() > turn.cursor.gap_start;
  const GuessKind kind = is_laid_out ? guesses::kKey : guesses::kFirstLayout;
  const std::string gap = member_gap(turn);
  const std::string* same = next_key(turn.cursor.spot());
  return (same && !same->empty() &&
          offer(turn, gap, *same, is_laid_out ? guesses::kSameKey : kind)) ||
         each_declared_key(turn.cursor,
                           [&](const std::string& key) { return offer(turn, gap, key, kind); }) ||
         offer(turn, gap, "\"", kind);
}

std::string_view Guesser::mentioned_number(std::string_view start) const {
  copier_.numbers.each(kMostNumbers, [&](const std::string& one) {
    return starts_with(one, start) && (start = one, true);
  });
  return start;
}

bool Guesser::values(const Turn& turn) {
  const Cursor& cursor = turn.cursor;
  const std::string_view begun = turn.begun();
  const std::string gap =
      cursor.last == Cursor::Last::kColon ? spacing().after_colon : member_gap(turn);
  const Habits::Value* last = last_value(cursor.spot());
  const auto offer_last = [&] { return last && offer(turn, gap, last->text, guesses::kSameValue); };
  if (last && repeat_chance(*last) >= kOftenRepeated && offer_last()) return true;

  if (cursor.lexeme == Cursor::Lexeme::kString || cursor.lexeme == Cursor::Lexeme::kEscape) {
    const auto offer_name = [&](const std::string& name) {
      return turn.taker.offer(name, guesses::kFirstWord);
    };
    if (begun.size() == 1) return copier_.names.each(kMostNames, offer_name) || offer_last();
    copier_.continue_string(turn.text, begun.size() - 1, turn.taker);
    return true;
  }
  if (cursor.lexeme == Cursor::Lexeme::kNumber) {
    return offer(turn, "", mentioned_number(begun), guesses::kRestOfNumber) ||
           (!cursor.levels.empty() && punctuation(turn, ""));
  }
  if (begun == "true" || begun == "false" || begun == "null")
    return !cursor.levels.empty() && punctuation(turn, "");
  for (const char opening : std::string_view(cursor.levels.empty() ? "{[\"" : "\"{[")) {
    if (offer(turn, gap, {&opening, 1}, guesses::kOpening)) return true;
  }
  const std::string_view number = mentioned_number("");
  return (!number.empty() && offer(turn, gap, number, guesses::kNumber)) || offer_last() ||
         offer(turn, gap, "true", guesses::kLiteral) ||
         offer(turn, gap, "false", guesses::kLiteral) ||
         offer(turn, gap, "1", guesses::kEnd) ||  // for the sake of the space before it
         offer(turn, gap, "null", guesses::kLiteral);
}

bool Guesser::punctuation(const Turn& turn, std::string_view blanks) {
  const Cursor& cursor = turn.cursor;
  Taker& taker = turn.taker;
  if (cursor.last == Cursor::Last::kKey) return taker.offer(":", guesses::kCertainMark);
  const std::string_view gap = closing_gap(turn), bracket = cursor.is_in_object() ? "}" : "]";
  const std::string closing =
      std::string(starts_with(gap, blanks) ? gap.substr(blanks.size()) : "").append(bracket);
  const auto close = [&](GuessKind kind) {
    return taker.offer(closing, kind) || (closing.size() > 1 && taker.offer(bracket, kind));
  };
  if (!blanks.empty() && close(guesses::kClosing)) return true;
  if (!cursor.is_in_object())
    return taker.offer(",", guesses::kNextItem) || close(guesses::kCertainMark);
  if (!taker.allows(bracket)) return taker.offer(",", guesses::kCertainMark);

  const auto may_follow = [&](const std::string& key) {
    return taker.allows(joined_.assign(",").append(key));
  };
  const std::string* same = next_key(cursor.spot());
  if (same && same->empty()) return close(guesses::kSameKey);
  if (same && may_follow(*same)) return taker.offer(",", guesses::kSameKey);
  return (each_declared_key(cursor, may_follow) && taker.offer(",", guesses::kNextMember)) ||
         close(guesses::kClosing);
}

std::string Guesser::member_gap(const Turn& turn) const {
  const Cursor& cursor = turn.cursor;
  const Spacing& usual = spacing();
  if (cursor.levels.empty()) return "";
  if (cursor.last == Cursor::Last::kComma) {
    const std::string_view first = turn.gap_of(cursor.level());
    return has_newline(first) ? std::string(first) : usual.after_comma.value_or(usual.after_colon);
  }
  if (!(cursor.is_in_object() ? usual.breaks_objects : usual.breaks_arrays)) return "";
  return std::string(turn.outer_line()) + usual.indent;
}

std::string_view Guesser::closing_gap(const Turn& turn) const {
  const std::string_view first = turn.gap_of(turn.cursor.level());
  return has_newline(first) ? turn.outer_line() : first;
}

}  // namespace constrain
