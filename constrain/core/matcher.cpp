#include "matcher.hpp"

#include "masks/state_key.hpp"

namespace constrain {
namespace {

constexpr size_t kMostForcedBytes = 4096;

}  // namespace

// Releasing a long history one checkpoint within another would overflow the stack, so the outermost
// destructor on each thread releases those that the inner ones hand back.
Matcher::Checkpoint::~Checkpoint() {
  static thread_local std::shared_ptr<const Checkpoint>* handed_back = nullptr;
  if (handed_back) {
    *handed_back = std::move(previous);
    return;
  }
  std::shared_ptr<const Checkpoint> next = std::move(previous);
  handed_back = &next;
  while (next) std::shared_ptr<const Checkpoint>(std::move(next)).reset();
  handed_back = nullptr;
}

Matcher::Matcher(std::shared_ptr<const Grammar> grammar, int64_t limit)
    : grammar_(std::move(grammar)), limit_(limit) {
  step_.state = grammar_->start();
  if (limit_ != kUnbounded || grammar_->needs_plan()) {
    Planner planner(grammar_->stepper(), kUnbounded, true);
    if (planner.distance(step_.state, true) != kUnbounded) {
      step_.plan = std::make_shared<std::vector<Token>>(planner.tokens(step_.state, true));
    }
  }
  make_checkpoint();
}

void Matcher::make_checkpoint() {
  auto checkpoint = std::make_shared<Checkpoint>();
  checkpoint->previous = std::move(checkpoint_);
  checkpoint->since_previous = since_checkpoint_;
  checkpoint->step = step_;
  checkpoint_ = std::move(checkpoint);
  since_checkpoint_.clear();
}

std::optional<int64_t> Matcher::planned_tokens() const {
  if (!step_.plan) return std::nullopt;
  return step_.plan->size() - step_.followed;
}

int64_t Matcher::budget() const {
  if (limit_ == kUnbounded) return kUnbounded;
  const int64_t budget = tokens_left() - 1;
  const int64_t bound = ending_bound(grammar_->stepper(), step_.state);
  return bound <= std::min(budget, kLongestEnding) ? kUnbounded : budget;
}

void Matcher::allow_planned(uint32_t* words) const {
  if (step_.has_plan()) set_bit(words, (*step_.plan)[step_.followed]);
}

bool Matcher::try_fill(uint32_t* words, Key& key, bool limited) const {
  const TokenIndex& index = grammar_->index();
  if (partial_mask_ && limited) {
    std::copy(partial_mask_->begin(), partial_mask_->end(), words);
    return true;
  }
  const int64_t left = limited ? budget() : kUnbounded;
  if (is_terminated() || left < 0) {
    Mask().write(words, index.mask_words());
    if (is_complete()) {
      for (const Token token : index.eos()) set_bit(words, token);
    }
    return true;
  }
  const auto mask = grammar_->known_mask(step_.state, left, position() == 0, key);
  if (!mask) return false;
  mask->write(words, index.mask_words());
  allow_planned(words);
  return true;
}

void Matcher::finish_fill(uint32_t* words, const Key& key, bool limited) {
  const int64_t left = limited ? budget() : kUnbounded;
  const bool is_whole = grammar_->compute_mask(step_.state, left, position() == 0, key, words);
  allow_planned(words);
  if (is_whole) return;
  uint32_t* const end = words + grammar_->index().mask_words();
  if (std::all_of(words, end, [](uint32_t word) { return word == 0; })) {
    grammar_->compute_mask(step_.state, left, position() == 0, key, words, true);
  }
  if (limited) partial_mask_ = std::make_shared<const Bits>(words, end);
}

void Matcher::fill(uint32_t* words, bool limited) {
  Key key;
  if (!try_fill(words, key, limited)) finish_fill(words, key, limited);
}

Matcher::Plan Matcher::plan_from(const State& state, int64_t budget) const {
  Planner planner(grammar_->stepper(), budget);
  const int64_t distance = planner.distance(state);
  if (distance == kUnbounded || distance > budget) return nullptr;
  return std::make_shared<std::vector<Token>>(planner.tokens(state));
}

bool Matcher::accept(int64_t number) {
  const TokenIndex& index = grammar_->index();
  if (number < 0 || number >= static_cast<int64_t>(index.size())) return false;
  const auto token = static_cast<Token>(number);
  if (partial_mask_ && !has_bit(partial_mask_->data(), token)) return false;
  const auto text = grammar_->text(token, position() == 0);
  if (text ? is_terminated() || tokens_left() <= 0 : !index.is_eos(token) || !is_complete()) {
    return false;
  }

  bool searched = false;
  if (text) {
    State next = step_.state;
    if (!grammar_->stepper().step(next, *text)) return false;
    const int64_t left = budget();
    const bool follows = step_.has_plan() && (*step_.plan)[step_.followed] == token;
    searched = !(follows && step_.followed + 1 < step_.plan->size()) && plans(next, left);
    if (auto plan = searched ? plan_from(next, left) : nullptr) {
      step_.plan = std::move(plan), step_.followed = 0;
    } else if (follows) {
      ++step_.followed;
    } else if (searched) {
      return false;
    } else {
      step_.plan = nullptr;
    }
    step_.state = std::move(next);
  }
  partial_mask_ = nullptr;
  step_.terminated = !text;
  ++step_.position;
  since_checkpoint_.push_back(token);
  // A rollback should never have to search.
  if (searched || since_checkpoint_.size() == kCheckpointTokens) make_checkpoint();
  return true;
}

void Matcher::rollback(int64_t count) {
  if (count < 0 || count > position()) {
    throw std::invalid_argument("cannot roll back " + std::to_string(count) + " tokens after " +
                                std::to_string(position()));
  }
  if (count == 0) return;
  partial_mask_ = nullptr;
  const int64_t target = position() - count;
  Tokens tokens = since_checkpoint_;
  while (checkpoint_->step.position > target) {
    tokens = checkpoint_->since_previous;
    checkpoint_ = std::shared_ptr<const Checkpoint>(checkpoint_->previous);
  }
  step_ = checkpoint_->step;
  since_checkpoint_.clear();
  for (const Token* token = tokens.begin(); position() < target; ++token) accept(*token);
}

std::string Matcher::forced_bytes() const {
  const Stepper& stepper = grammar_->stepper();
  std::string forced;
  State state = step_.state;
  while (forced.size() < kMostForcedBytes && !stepper.is_complete(state)) {
    const ByteSet candidates = stepper.candidates(state);
    std::optional<State> only;
    char only_byte = 0;
    for (int byte = 0; byte < 256; ++byte) {
      if (!candidates.has(byte)) continue;
      State next = state;
      if (!stepper.step(next, byte)) continue;
      if (only) return forced;
      only = std::move(next), only_byte = static_cast<char>(byte);
    }
    if (!only) break;
    state = std::move(*only);
    forced += only_byte;
  }
  return forced;
}

bool Matcher::allows_longer_than(std::string_view text) const {
  const Trie& trie = grammar_->index().trie(position() == 0);
  uint32_t node = Trie::kRoot;
  for (const char byte : text) {
    if ((node = trie.child(node, byte)) == Trie::kNone) return false;
  }
  for (uint32_t place = trie[node].own_end; place < trie[node].end; ++place) {
    if (Matcher(*this).accept(trie.token(place))) return true;
  }
  return false;
}

}  // namespace constrain
