#include "masks/builder.hpp"

#include <utility>

namespace constrain {
namespace {

// A subtree with fewer tokens than this is quicker to step through than to look up.
constexpr uint32_t kWorthLookingUp = 4;

bool has_rule(const State& state) {
  return std::any_of(state.scanners.begin(), state.scanners.end(),
                     [](const Scanner& scanner) { return scanner.rule; });
}

}  // namespace

void Mask::write(uint32_t* words, size_t count) const {
  if (base) {
    std::memcpy(words, base->data(), count * sizeof(uint32_t));
  } else {
    std::memset(words, 0, count * sizeof(uint32_t));
  }
  for (const Patch patch : patches) words[patch.word] = patch.value;
}

MaskBuilder::MaskBuilder(const Tables& tables, Lexicon& lexicon, int64_t budget, int64_t most_steps,
                         uint32_t* words)
    : lexicon_(lexicon),
      stepper_(tables, lexicon.index),
      budget_(budget),
      steps_left_(most_steps),
      always_plans_(budget != kUnbounded || !tables.spellable),
      words_(words) {
  stepper_.log = &log_;
  touched_.assign((lexicon.index.mask_words() + 63) / 64, 0);
}

void MaskBuilder::build(const State& state, bool first) {
  const Trie& trie = lexicon_.index.trie(first);
  if (trie.ends_token(Trie::kRoot)) {
    visit(trie, Trie::kRoot, state);
  } else {
    descend(trie, Trie::kRoot, state);
  }
  start_from(nullptr);
  if (state.phase == Phase::kOutline) take_markers(state);
  if (stepper_.is_complete(state)) {
    for (const Token token : lexicon_.index.eos()) allow(token);
  }
}

std::shared_ptr<Mask> MaskBuilder::reusable() const {
  if (!reusable_ || is_partial_) return nullptr;
  auto mask = std::make_shared<Mask>(mask_);
  if (planner_ && planner_->cut_short()) mask->least_budget = mask->greatest_budget = budget_;
  SmallVector<Mask::Patch, 1024> patches;
  const size_t count = lexicon_.index.mask_words();
  const uint32_t* base = mask->base ? mask->base->data() : nullptr;
  for (uint32_t block = 0; block < touched_.size(); ++block) {
    for (uint64_t left = touched_[block]; left != 0; left &= left - 1) {
      const uint32_t word = 64 * block + lowest_bit(left);
      if (word < count && words_[word] != (base ? base[word] : 0))
        patches.push_back({word, words_[word]});
    }
  }
  mask->patches.assign(patches.begin(), patches.end());
  return mask;
}

Planner& MaskBuilder::planner() {
  if (!planner_) planner_.emplace(stepper_, budget_).give_verdicts_only();
  return *planner_;
}

bool MaskBuilder::fits(int64_t distance) {
  if (distance == kUnbounded) return false;
  if (distance <= budget_) {
    if (budget_ != kUnbounded) mask_.least_budget = std::max(mask_.least_budget, distance);
    return true;
  }
  mask_.greatest_budget = std::min(mask_.greatest_budget, distance - 1);
  return false;
}

bool MaskBuilder::admits_any_digits(const State& state) {
  if (!plans(state)) return true;
  if (!may_step(state)) return false;
  const int64_t most = planner().distance_bound_in_number(state);
  return most <= budget_ && fits(most);
}

void MaskBuilder::visit(const Trie& trie, uint32_t node, const State& state) {
  const TrieNode& here = trie[node];
  if (here.own_end > here.begin && admits(state)) set(trie, here.begin, here.own_end);
  if (here.own_end < here.end) descend(trie, node, state);
}

void MaskBuilder::descend(const Trie& trie, uint32_t node, const State& state) {
  // The key of a cached mask does not hold an open key's text, so that is never stepped through.
  const bool many = node == Trie::kRoot || trie[node].end - trie[node].own_end >= kWorthLookingUp;
  // Two strings in one token that are both remembered have to be compared.
  const bool compared = anonymous_ && state.keeps_text;
  if (state.phase == Phase::kString && many && !compared && has_rule(state)) {
    take_string(trie, node, state);
  } else if (state.phase == Phase::kNumber && many && admits_any_digits(state)) {
    take_number(trie, node, state);
  } else if (state.phase == Phase::kOutline && many) {
    take_outline(trie, node, state);
  } else {
    step_children(trie, node, state, stepper_.candidates(state));
  }
}

void MaskBuilder::step_children(const Trie& trie, uint32_t node, const State& state,
                                const ByteSet& candidates) {
  for (uint32_t child = trie[node].first_child; child < trie[node].children_end; ++child) {
    if (!candidates.has(trie.byte(child)) || !may_step(state)) continue;
    State next = state;
    if (stepper_.step(next, trie.byte(child))) visit(trie, child, next);
  }
}

void MaskBuilder::take_markers(const State& state) {
  uint8_t byte = kFirstMarker;
  for (const Token token : stepper_.tables.markers) {
    State next = state;
    if (stepper_.step(next, byte++) && admits(next)) allow(token);
  }
}

void MaskBuilder::take_outline(const Trie& trie, uint32_t node, const State& state) {
  const auto run = lexicon_.outline_run(trie, node, *stepper_.tables.outline, state.outline_state);
  const auto at = [&](int32_t target) {
    State next = state;
    stepper_.enter_outline(next, target);
    return next;
  };
  if (plans(state)) {
    for (const auto& [target, tokens] : run->by_target) {
      if (admits(at(target))) add(tokens);
    }
  } else {
    add(run->inside);
  }
  for (const auto& [entry, target] : run->entries) {
    const State next = at(target);
    if (next.phase == Phase::kOutline) {
      step_children(trie, entry, next, stepper_.document_bytes(target));
    } else {
      descend(trie, entry, next);
    }
  }
}

void MaskBuilder::take_number(const Trie& trie, uint32_t node, const State& state) {
  for (const Scanner& scanner : state.scanners) {
    const NumberRule& rule = *stepper_.tables.shapes[scanner.shape].number;
    const std::shared_ptr<const Run> run = lexicon_.number_run(trie, node, rule, state.text);
    if (!may_work(run->steps)) return;
    add(run->inside);
    for (const uint32_t end : run->ends) {
      if (!may_step(state)) return;
      State ended = state;
      const size_t depth = trie[node].depth;
      if (end != node)
        ended.text += trie.text(trie[end].begin).substr(depth, trie[end].depth - depth);
      if (stepper_.end_number(ended)) step_children(trie, end, ended, stepper_.candidates(ended));
    }
  }
}

void MaskBuilder::take_string(const Trie& trie, uint32_t node, const State& state) {
  const bool planned = plans(state);
  State readings = state;
  readings.scanners.retain([](const Scanner& scanner) { return scanner.rule; });
  const Scanner& first = readings.scanners[0];
  const bool alike =
      std::all_of(readings.scanners.begin(), readings.scanners.end(), [&](const Scanner& scanner) {
        return scanner.rule == first.rule && scanner.state == first.state;
      });
  // The planner may end a union of readings otherwise than it ends each alone, so where it judges
  // what follows the quote, it has to see the union. Readings that are alike always close together.
  const bool joint = (planned || stepper_.tables.searches) && !alike;
  Corrections corrections{{}, false, joint, planned};
  for (const Scanner& scanner : readings.scanners) {
    corrections.every_quote |= state.in_key && stepper_.key_matters(*scanner.rule);
    corrections.may_overreach |= state.in_key && !scanner.rule->ample();
    corrections.quotes_only |= scanner.rule->unrestricted() && !planned;
  }

  for (const Scanner& scanner : readings.scanners) {
    const bool repeats_first = alike && &scanner != &first;
    if ((repeats_first && !planned) || !may_step(state)) break;
    const std::shared_ptr<const Run> run =
        lexicon_.text_run(trie, node, *scanner.rule, state.place(scanner), stepper_.tables.quoted);
    steps_left_ -= repeats_first ? 0 : run->steps;
    const auto alone = [&] {
      State reading = readings;
      reading.scanners.keep_only(&scanner - &first);
      return reading;
    };
    if (planned) {
      take_planned(trie, node, alone(), *run, repeats_first);
    } else {
      add(run->inside);
    }
    if (run->tails && !corrections.every_quote && !repeats_first) {
      take_tails(*run->tails, alike ? readings : alone(), planned);
    }
  }

  if (state.keeps_text) {
    std::sort(log_.begin(), log_.end());
    log_.erase(std::unique(log_.begin(), log_.end()), log_.end());
    for (const std::string& text : log_) {
      if (starts_with(text, state.text)) corrections.planned.add(text);
    }
  }
  correct(trie, node, state, corrections);
}

// What follows a string is the same for every text that equals no other string.
bool MaskBuilder::close_anonymous(State& state) const {
  state.decoder = {};
  if (state.keeps_text) state.text = kAnonymous;
  return stepper_.close_string(state);
}

void MaskBuilder::take_tails(const Trie& tails, State state, bool planned) {
  const bool remembered = state.keeps_text;
  if (!close_anonymous(state)) return;
  const bool was_anonymous = std::exchange(anonymous_, anonymous_ || remembered);
  visit_after_string(tails, Trie::kRoot, state, remembered && !planned);
  anonymous_ = was_anonymous;
}

void MaskBuilder::visit_after_string(const Trie& trie, uint32_t node, const State& state,
                                     bool hidden) {
  const size_t logged = log_.size();
  visit(trie, node, state);
  // The answer depends on whether the string equals those that were compared since.
  if (hidden && log_.size() > logged) reusable_ = false;
}

void MaskBuilder::take_planned(const Trie& trie, uint32_t node, const State& state, const Run& run,
                               bool repeated) {
  State closed = state;
  if (!close_anonymous(closed)) return;
  const Scanner& scanner = state.scanners[0];
  const Ending& rest = planner().search(closed);
  if (rest.status != Ending::Status::kFound) return;
  const TextRule& rule = *scanner.rule;
  // If even the longest ending fits at a token a byte, there is no need to tell them apart.
  if (stepper_.tables.spellable && rule.longest_ending() <= kLongestEnding) {
    const int64_t most = plus(longest_spelling(rule), planner().count("", rest.text, true));
    if (most <= budget_ && fits(most)) return add(run.inside);
  }
  const auto groups = lexicon_.ending_groups(trie, node, rule, state.place(scanner), stepper_);
  steps_left_ -= repeated ? 0 : groups->steps;
  for (const auto& [ending, tokens] : groups->by_ending) {
    const std::string scalar = stepper_.tables.quoted ? ending + '"' : ending;
    if (fits(planner().count(scalar, rest.text, true))) add(tokens);
  }
}

ByteSet MaskBuilder::doubtful_bytes(const State& state, const Corrections& corrections) const {
  ByteSet bytes;
  if (state.keeps_text) {
    bool known = false;
    const auto follow = [&](const StringSet& texts) {
      if (!texts.has_prefix(state.text)) return;
      known = true;
      bytes |= texts.bytes_after(state.text);
    };
    if (state.in_key) follow(state.frame->memory);
    follow(state.frame->mentioned);
    follow(corrections.planned);
    // Half a character is not yet part of the text, and its first ending may have no tokens.
    if (known && (state.decoder.pending() || !stepper_.tables.spellable)) return ByteSet::all();
    if (known) bytes |= ByteSet::of("\"\\");
  }
  for (const Scanner& scanner : state.scanners) {
    if (scanner.rule && !state.in_key) continue;
    const Words& words = stepper_.tables.shapes[scanner.shape].words;
    const WordSpan span = scanner.rule ? words.with_prefix(state.text) : scanner.span;
    if (span.empty()) continue;
    if (state.decoder.pending()) return ByteSet::all();
    bytes |= stepper_.next_bytes(words, span, state.offset);
    // An undeclared key may escape any character, and so spell a declared one.
    if (scanner.rule) bytes.add('\\');
  }
  return bytes;
}

void MaskBuilder::correct(const Trie& trie, uint32_t node, const State& state,
                          const Corrections& corrections) {
  const ByteSet doubtful = doubtful_bytes(state, corrections);
  if (doubtful.empty() && !corrections.every_quote) return;
  for (uint32_t child = trie[node].first_child; child < trie[node].children_end; ++child) {
    const uint8_t byte = trie.byte(child);
    if (!doubtful.has(byte) && !corrections.every_quote) continue;
    const TrieNode& below = trie[child];
    if (!below.quote_below && (corrections.quotes_only || !doubtful.has(byte))) continue;
    if (!may_step(state)) {
      clear(trie, below.begin, below.end);
      continue;
    }

    State next = state;
    const bool alive = stepper_.step(next, byte);
    const bool closes = byte == '"' && !state.decoder.pending() && stepper_.tables.quoted;
    if (closes || (!alive && corrections.may_overreach)) clear(trie, below.begin, below.end);
    if (!alive) continue;
    if (closes) {
      visit_after_string(trie, child, next, state.keeps_text && !plans(state));
      continue;
    }
    if (below.own_end > below.begin) {
      if (admits(next)) {
        set(trie, below.begin, below.own_end);
      } else {
        clear(trie, below.begin, below.own_end);
      }
    }
    if (below.own_end < below.end) correct(trie, child, next, corrections);
  }
}

// The words are first written when it is known whether a shared set can be copied instead of zeros.
void MaskBuilder::start_from(const std::shared_ptr<const Bits>& base) {
  if (std::exchange(started_, true)) return;
  mask_.base = base;
  mask_.write(words_, lexicon_.index.mask_words());
}

void MaskBuilder::add(const TokenSet& tokens) {
  if (tokens.dense && started_) {
    unite(words_, *tokens.dense);
    // Without a base, all that was set so far has been touched. With one, any word may differ.
    if (mask_.base) touched_.assign(touched_.size(), UINT64_MAX);
    if (!mask_.base) mask_.base = tokens.dense;
  }
  start_from(tokens.dense);
  for (const Token token : tokens.sparse) allow(token);
}

void MaskBuilder::set(const Trie& trie, uint32_t begin, uint32_t end) {
  start_from(nullptr);
  for (uint32_t place = begin; place < end; ++place) allow(trie.token(place));
}

void MaskBuilder::clear(const Trie& trie, uint32_t begin, uint32_t end) {
  start_from(nullptr);
  for (uint32_t place = begin; place < end; ++place) {
    touch(trie.token(place));
    clear_bit(words_, trie.token(place));
  }
}

}  // namespace constrain
