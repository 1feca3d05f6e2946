// The walk, and the tokens of numbers.
#include "json/mask_builder.hpp"

#include "json/identity.hpp"

namespace constrain {
namespace {

// A subtree with fewer tokens than this is quicker to step through than to look up.
constexpr uint32_t kWorthLookingUp = 4;

std::string_view text_between(const Trie& trie, uint32_t node, uint32_t below) {
  const size_t depth = trie[node].depth;
  return below == node ? "" : trie.text(trie[below].begin).substr(depth, trie[below].depth - depth);
}

}  // namespace

MaskBuilder::MaskBuilder(const Tables& tables, Lexicon& lexicon, Budget budget, int64_t most_steps,
                         MaskWriter& writer)
    : tables_(tables),
      lexicon_(lexicon),
      stepper_(tables, lexicon.index),
      budget_(budget),
      quoted_(tables.quoted),
      steps_left_(most_steps),
      writer_(writer) {
  stepper_.log = &log_;
}

MaskFacts MaskBuilder::build(const State& state, bool first) {
  origin_ = &state;
  const Trie& trie = lexicon_.index.trie(first);
  visit(trie, Trie::kRoot, state);
  if (stepper_.is_complete(state)) {
    for (const Token token : lexicon_.index.eos()) writer_.allow(token);
  }
  finish();
  // Other states with this key differ in the frames that no token reaches, and so in their base.
  const Cost base = state.frame->closing;
  int64_t& rise = facts_.headroom.tokens;
  rise = base.tokens == kUnbounded
             ? kUnbounded
             : std::max(rise - base.tokens, headroom_for_next_key(tables_, state));
  return facts_;
}

MaskFacts MaskBuilder::build_within(const State& state, uint32_t node) {
  quoted_ = kBare, stays_within_ = true;
  if (state.phase == Phase::kString) take_string(lexicon_.index.trie(), node, state);
  if (state.phase == Phase::kNumber) take_number(lexicon_.index.trie(), node, state);
  finish();
  return facts_;
}

void MaskBuilder::finish() {
  writer_.finish();
  may_work(0);
  facts_.is_empty = writer_.is_empty();
  facts_.gave_up = endings_ && endings_->planner.gave_up();
}

Endings& MaskBuilder::endings() {
  if (!endings_) endings_.emplace(stepper_);
  endings_->planner.limit_steps(steps_left_);
  return *endings_;
}

bool MaskBuilder::admits(const State& state) {
  if (state.in_scalar() || state.phase == Phase::kKeyword) return judge(state);
  const bool has_gap = !is_plain(state) && state.gap != Gap::kEmpty;
  const auto place = std::tie(state.frame, state.phase, has_gap);
  if (place != last_place_) last_place_ = place, last_verdict_ = judge(state);
  return last_verdict_;
}

bool MaskBuilder::judge(const State& state) {
  if (const std::optional<Cost> bound = bound_within(stepper_, state, budget_)) return fits(bound);
  return (is_plain(state) || may_work(1)) && fits(endings().judge(state, budget_));
}

void MaskBuilder::visit(const Trie& trie, uint32_t node, const State& state) {
  if (trie.ends_token(node) && admits(state))
    writer_.set(trie, trie[node].begin, trie[node].own_end);
  if (trie[node].own_end == trie[node].end) return;
  // The key of a cached mask does not hold an open key's text, so that is never stepped through.
  const bool many = node == Trie::kRoot || trie[node].end - trie[node].own_end >= kWorthLookingUp;
  // Two strings in one token that are both remembered have to be compared.
  const bool compared = anonymous_ && state.keeps_text;
  if (state.phase == Phase::kString && many && !compared && state.has_rule()) {
    take_string(trie, node, state);
  } else if (state.phase == Phase::kNumber && many) {
    take_number(trie, node, state);
  } else if (node == Trie::kRoot && state.phase == Phase::kValue && !state.frame->capture &&
             is_plain(state)) {
    // The tokens that begin a number are looked up at once, and not once for each first digit.
    const ByteSet& digits = first_bytes(Kind::kNumber);
    const ByteSet candidates = stepper_.candidates(state);
    if (!(candidates & digits).empty()) {
      if (State begun = state; stepper_.begin_number(begun)) take_number(trie, node, begun);
    }
    step_children(trie, node, state, candidates & ~digits);
  } else {
    step_children(trie, node, state, stepper_.candidates(state));
  }
}

void MaskBuilder::step_children(const Trie& trie, uint32_t node, const State& state,
                                const ByteSet& candidates) {
  trie.each_child(node, candidates, [&](uint32_t child) {
    State next = state;
    if (may_step(next) && stepper_.step(next, trie.byte(child))) visit(trie, child, next);
  });
}

void MaskBuilder::take_number(const Trie& trie, uint32_t node, const State& state) {
  for (const Scanner& scanner : state.scanners) {
    const NumberRule& rule = *tables_.shapes[scanner.shape].number;
    const std::shared_ptr<const Run> run =
        lexicon_.number_run(trie, node, rule, state.text, kFollowers);
    if (!may_work(run->steps) && writer_.has_begun()) return;
    take_digits(trie, node, state, scanner.shape, *run);
    if (stays_within_) continue;
    for (const uint32_t end : run->ends) {
      if (!may_step(state)) return;
      State ended = state;
      ended.text += text_between(trie, node, end);
      if (stepper_.end_number(ended)) step_children(trie, end, ended, stepper_.candidates(ended));
    }
  }
}

void MaskBuilder::take_digits(const Trie& trie, uint32_t node, const State& state, int32_t shape,
                              const Run& run) {
  const Frame& frame = *state.frame;
  const NumberRule& rule = *tables_.shapes[shape].number;
  const bool may_be_used_up = state.must_differ() || (frame.capture && state.needs_search());
  if (!may_be_used_up && is_plain(state) && surely_fits(frame.closing + Cost{run.longest_ending})) {
    return writer_.add(run.inside);
  }

  // Most tokens share what follows the number. If its value matters, those are the tokens that can
  // still become a new one, and otherwise those that may end it.
  const auto split = lexicon_.number_split(trie, node, rule, state.text, frame.capture != nullptr);
  const std::optional<Way>& shared = endings().way_after_new_number(state, shape);
  if (shared && !frame.capture) {
    if (Way way = *shared; fits(endings().cost(way))) writer_.add(split->alike);
  } else if (shared && surely_fits((is_plain(state) ? frame.closing : endings().bound(*shared)) +
                                   Cost{NumberRule::kCountingBytes})) {
    writer_.add(split->alike);
  } else {
    judge_digits(trie, node, state, shape, split->alike_nodes);
  }
  judge_digits(trie, node, state, shape, split->other_nodes);
}

void MaskBuilder::judge_digits(const Trie& trie, uint32_t node, const State& state, int32_t shape,
                               const std::vector<uint32_t>& nodes) {
  std::string text;
  for (const uint32_t below : nodes) {
    const std::string_view digits = text_between(trie, node, below);
    bool is_allowed = false;
    if (is_plain(state)) {
      const auto ending =
          stepper_.number_ending(*state.frame, shape, text.assign(state.text).append(digits));
      if (!ending) continue;
      is_allowed = surely_fits(state.frame->closing + Cost{static_cast<int64_t>(ending->size())});
    }
    if (!is_allowed) {
      State next = state;
      is_allowed = may_step(state) && stepper_.step(next, digits) && judge(next);
    }
    if (is_allowed) writer_.set(trie, trie[below].begin, trie[below].own_end);
  }
}

}  // namespace constrain
