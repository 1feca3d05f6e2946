#include "drafts/drafter.hpp"

#include <chrono>

namespace constrain {
namespace {

constexpr size_t kMostTrials = 32;  // of guesses at one place
constexpr size_t kBytesForEachToken = 6;
// In a few grammars each trial is slow. Only there is the clock read, and a draft cut short.
constexpr auto kLongestTime = std::chrono::milliseconds(5);

}  // namespace

// Keeps the first guess that the machine takes.
class Drafter::Chooser : public Taker {
 public:
  // `last_token` is given for the first piece of a draft.
  Chooser(const Cutter& cutter, const Machine& machine, const StatePointer& state,
          std::string_view last_token)
      : cutter_(cutter), machine_(machine), state_(state), last_token_(last_token) {}

  bool allows(std::string_view guess) override { return after(guess) != nullptr; }

  bool offer(std::string_view guess, GuessKind offered) override {
    StatePointer reached = after(guess);
    if (!reached) return trials_ >= kMostTrials;
    const bool is_usual = keeps_last_token(guess);
    if (is_usual || !next)
      next = std::move(reached), text = guess, kind = is_usual ? offered : guesses::kUnusualCut;
    return is_usual;
  }

  bool take_forced(size_t most) {
    StatePointer reached = state_;
    text = follow_forced(machine_, reached, most);
    if (!text.empty()) next = std::move(reached), kind = guesses::kForced;
    return !text.empty();
  }

  StatePointer next;  // Null until there is a choice.
  std::string text;
  GuessKind kind = guesses::kForced;

 private:
  StatePointer after(std::string_view guess) {
    return !guess.empty() && trials_++ < kMostTrials ? machine_.after(*state_, guess) : nullptr;
  }

  // A model that meant to write `",` would not have written `"` alone.
  bool keeps_last_token(std::string_view guess) const {
    if (last_token_.empty()) return true;
    const Trie& trie = cutter_.trie;
    const uint32_t node = trie.find(last_token_);
    if (node == Trie::kNone || trie.child(node, guess[0]) == Trie::kNone) return true;
    const CutText cut = cutter_.cut(std::string(last_token_).append(guess), 1);
    return cut.empty() || cut[0].end <= last_token_.size();
  }

  const Cutter& cutter_;
  const Machine& machine_;
  const StatePointer& state_;
  std::string_view last_token_;
  size_t trials_ = 0;
};

Drafter::Drafter(std::shared_ptr<const DraftGuide> guide, std::string prompt,
                 std::shared_ptr<Habits> habits)
    : guide_(std::move(guide)),
      text_(std::move(prompt)),
      guesser_(guide_->keys, text_),
      cursor_(text_.size(), guide_->is_document) {
  guesser_.share(std::move(habits));
}

void Drafter::accept(Token token) {
  const TokenIndex& index = guide_->grammar->index();
  std::string_view written;
  if (token < index.size()) written = index.text(token, count_ == 0).value_or("");
  if (const std::string* name = written.empty() ? guide_->cutter.markers.name(token) : nullptr)
    written = *name;
  ++count_, last_token_size_ = written.size();
  score(written);
  guesser_.read(text_.append(written), cursor_);
}

void Drafter::score(std::string_view written) {
  for (const char byte : written) {
    if (scored_ == pieces_.size()) return;
    const bool is_right = expected_[followed_++] == byte;
    if (is_right && followed_ < pieces_[scored_].end) continue;
    guesser_.score(pieces_[scored_].kind, is_right);
    scored_ = is_right ? scored_ + 1 : pieces_.size();
  }
}

Draft Drafter::draft(const Matcher& matcher, size_t most, float least_chance) {
  Draft draft;
  expected_.clear(), pieces_.clear(), followed_ = scored_ = 0;
  StatePointer state = matcher.state();
  if (!state || most == 0) return draft;
  using Clock = std::chrono::steady_clock;
  const Machine& machine = matcher.grammar().machine();
  const bool may_be_slow = machine.may_run_out();
  const auto deadline = may_be_slow ? Clock::now() + kLongestTime : Clock::time_point();
  const auto has_time = [&] { return !may_be_slow || Clock::now() < deadline; };

  const size_t written = text_.size(), longest = kBytesForEachToken * most;
  Cursor cursor = cursor_;
  for (float chance = 1; expected_.size() < longest && has_time();) {
    const size_t last_token = expected_.empty() ? last_token_size_ : 0;
    Chooser chooser(guide_->cutter, machine, state,
                    std::string_view(text_).substr(written - last_token, last_token));
    // Between lexemes a guess goes further than forced text does, and takes one step.
    const bool is_between = cursor.is_active && cursor.lexeme == Cursor::Lexeme::kNone;
    if (is_between || !chooser.take_forced(longest)) guesser_.guess(text_, cursor, chooser);
    if (!chooser.next && !(is_between && chooser.take_forced(longest))) break;
    chance *= guesser_.chance(chooser.kind, cursor.spot());
    // An unlikely piece is not drafted, but it is scored, so that its kind can recover.
    expected_ += chooser.text;
    pieces_.push_back({expected_.size(), chooser.kind, chance});
    if (chance < least_chance && pieces_.size() > 1) break;
    guesser_.imagine(text_.append(chooser.text), cursor);
    state = std::move(chooser.next);
  }
  const size_t drafted = text_.size() - written;
  text_.resize(written);
  guesser_.forget_guesses();

  Matcher ahead = matcher;
  const Piece* piece = pieces_.begin();
  for (const auto [token, end] : guide_->cutter.cut(expected_, most)) {
    if (end > drafted || draft.tokens.size() == most || !has_time() || !ahead.accept(token)) break;
    while (piece->end < end) ++piece;
    draft.tokens.push_back(token), draft.chances.push_back(piece->chance);
  }
  return draft;
}

}  // namespace constrain
