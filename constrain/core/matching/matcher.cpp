#include "matching/matcher.hpp"

#include <utility>

namespace constrain {
namespace {

// Far more than a draft can use. A constant may be megabytes long.
constexpr size_t kMostForcedBytes = 4096;
constexpr FilledMask kOverwhelmed{false, true, true, false, true};

}  // namespace

bool is_within_value(const Machine& machine, const MachineState& state) {
  constexpr uint8_t kInNoWord = 0x7f;
  return machine.why_refused(state, kInNoWord) == Ban::kValue;
}

std::string follow_forced(const Machine& machine, StatePointer& state, size_t most) {
  std::string forced;
  while (forced.size() < most && !machine.is_complete(*state) &&
         !machine.takes_whole_tokens(*state)) {
    const ByteSet candidates = machine.candidates(*state);
    StatePointer only;
    int ways = 0;
    char last = 0;
    // Free text takes any letter, so trying those first shows soonest that there is a choice.
    static const ByteSet kLetters = ByteSet::of("abcdefghijklmnopqrstuvwxyz");
    for (const ByteSet& some : {candidates & kLetters, candidates & ~kLetters}) {
      some.each_until([&](char byte) {
        if (StatePointer next = machine.after(*state, {&byte, 1}))
          only = std::move(next), last = byte, ++ways;
        return ways > 1;
      });
      if (ways > 1) return forced;
    }
    if (!only) break;
    forced += last;
    state = std::move(only);
  }
  return forced;
}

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

Matcher::Matcher(std::shared_ptr<const Grammar> grammar, int64_t limit, bool reserve)
    : grammar_(std::move(grammar)), limit_(limit), keeps_reserve_(reserve && limit != kUnbounded) {
  step_.grammar = grammar_.get(), step_.state = grammar_->start();
  step_.station = grammar_->stations().start();
  step_.findings = std::make_shared<WrittenOnce<Findings>>();
  if (limit_ != kUnbounded || grammar_->needs_plan()) step_.plan = grammar_->cheapest_output();
  update_reserve();
  make_checkpoint();
}

void Matcher::follow_thought(ThoughtRules rules) {
  const Grammar& own = rules.within ? *rules.within : grammar();
  const StatePointer within =
      own.machine().after(*own.start(), rules.within || rules.is_open ? "" : rules.opener);
  if (!within) return;
  rules.tokens = plus(rules.tokens, own.machine().cost(*within, kCheapest).tokens);
  thought_rules_ = std::make_shared<const ThoughtRules>(std::move(rules));
  step_.thought = Thought(*thought_rules_);
  checkpoint_ = nullptr;
  update_reserve();
  make_checkpoint();
}

bool Matcher::update_reserve() {
  if (!keeps_reserve_) return false;
  const auto before = std::exchange(step_.reserve, nullptr);
  const auto reserve_for = [&](const OpenValues& open) {
    step_.reserve = Reserve::after(before, machine(), *step_.state, open, limit_ - position());
  };
  if (step_.station) {
    reserve_for(step_.station->open_values);
  } else if (!step_.has_only_plan) {
    reserve_for(machine().open_values(*step_.state));
  }
  // Only the tighter of the two holds.
  if (step_.reserve && step_.thought.limit() <= limit_ - step_.reserve->most())
    step_.reserve = nullptr;
  return step_.reserve != before;
}

bool Matcher::has_plain_mask() const {
  const Station::KnownMask* known = step_.station ? step_.station->known.get() : nullptr;
  if (!known || position() == 0 || step_.has_ended_plan()) return false;
  const MaskFacts& facts = known->mask->facts;
  const Budget left = budget();
  const Cost kept{step_.reserve ? step_.reserve->most() : 0};
  return !facts.is_empty && !facts.gave_up && !facts.is_overwhelmed &&
         (!left.is_limited() || left.covers(known->base + facts.headroom + kept));
}

void Matcher::begin_findings() {
  step_.findings = has_plain_mask() ? nullptr : std::make_shared<WrittenOnce<Findings>>();
}

void Matcher::make_checkpoint() {
  auto checkpoint = std::make_shared<Checkpoint>();
  checkpoint->previous = std::move(checkpoint_);
  checkpoint->since_previous = since_checkpoint_;
  checkpoint->step = step_;
  checkpoint->step.station = nullptr;
  checkpoint_ = std::move(checkpoint);
  since_checkpoint_.clear();
}

Budget Matcher::budget() const {
  const int64_t limit = step_.reserve ? limit_ : std::min(limit_, step_.thought.limit());
  if (limit == kUnbounded) return {};
  return {std::clamp<int64_t>(limit - position() - 1, -1, kMostTokens)};
}

void Matcher::write_eos(uint32_t* words) const {
  Mask().write(words, grammar().index().mask_words());
  for (const Token token : grammar().index().eos()) {
    if (takes_eos(token)) set_bit(words, token);
  }
}

std::optional<FilledMask> Matcher::fill_from_machine(uint32_t* words, Budget budget,
                                                     bool cached_only) const {
  std::optional<FilledMask> filled =
      step_.has_only_plan ? kOverwhelmed
      : step_.reserve && budget.is_limited()
          ? step_.reserve->fill(grammar(), request(budget), words, cached_only)
          : grammar().fill(request(budget), words, cached_only);
  if (!filled) return filled;
  if (filled->is_overwhelmed || (step_.has_ended_plan() && !has_complete_state())) {
    write_eos(words);
    filled = kOverwhelmed, filled->is_empty = !is_complete();
  }
  return filled;
}

bool Matcher::fill(uint32_t* words, bool ignore_limit, bool cached_only) const {
  const size_t count = grammar().index().mask_words();
  const auto allow_planned = [&] {
    if (const auto token = step_.planned()) set_bit(words, *token);
    return true;
  };
  if (ignore_limit ? is_terminated() : is_at_end()) return write_eos(words), true;
  if (!step_.findings)
    return step_.station->known.get()->mask->write(words, count), allow_planned();
  const Findings* known = found();
  if (known && known->partial && !ignore_limit) {
    std::copy(known->partial->begin(), known->partial->end(), words);
  } else {
    const auto filled = fill_from_machine(words, ignore_limit ? Budget() : budget(), cached_only);
    if (!filled) return false;
    if (!known && !ignore_limit) {
      Findings fresh{*filled, nullptr, nullptr};
      if (filled->ran_out || filled->is_uneven)
        fresh.partial = std::make_shared<const Bits>(words, words + count);
      if (filled->is_empty && !step_.planned()) {
        if (cached_only) return false;
        if (auto tokens = ending(); tokens && !tokens->empty()) {
          fresh.rescue = std::make_shared<std::vector<Token>>(std::move(*tokens));
        }
      }
      known = &step_.findings->write(std::move(fresh));
    }
  }
  if (known && known->rescue) set_bit(words, known->rescue->front());
  return allow_planned();
}

const Matcher::Findings* Matcher::found() const {
  static const Findings kPlain{};
  return step_.findings ? step_.findings->get() : &kPlain;
}

const Matcher::Findings& Matcher::findings() const {
  if (!found()) fill(Bits(grammar().index().mask_words()).data(), false, false);
  return *found();
}

bool Matcher::may_be_slow() const {
  return machine().may_search() || (machine().may_run_out() && !found());
}

bool Matcher::accept(int64_t number) {
  const TokenIndex& index = grammar().index();
  if (number < 0 || number >= static_cast<int64_t>(index.size())) return false;
  const auto token = static_cast<Token>(number);
  if (index.is_eos(token)) {
    if (!takes_eos(token)) return false;
    record(token), begin_findings();
    return true;
  }
  if (is_at_end()) return false;
  // Where work may run out, only the mask can tell which tokens it had time for.
  const bool needs_mask = machine().may_run_out() || step_.has_only_plan || step_.has_ended_plan();
  if (needs_mask && !found() && !step_.has_only_plan && step_.planned() != token &&
      machine().surely_refuses(*step_.state, token, position() == 0))
    return false;
  const Findings* known = needs_mask ? &findings() : found();
  StatePointer next;
  StationPointer station;
  if (!known || !known->filled.is_overwhelmed) {
    const Stations& stations = grammar().stations();
    const bool first = position() == 0;
    if (step_.station) station = stations.after(*step_.station, token, first);
    if (!station) next = machine().after_tokens(*step_.state, &token, &token + 1, first);
    if (next && step_.station) station = stations.connect(*step_.station, token, first, next);
    if (station) next = station->state;
  }

  bool is_rescued = false;
  if (step_.planned() != token) {
    const auto is_allowed = [&](const Findings* found) {
      if (!next) return false;
      if (found && found->partial) return has_bit(found->partial->data(), token);
      if (found && !found->filled.is_near_limit) return station || machine().fits(*next, Budget());
      if (found) return machine().fits(*next, budget());
      return machine().fits(*next, {budget().tokens - (step_.reserve ? step_.reserve->most() : 0)});
    };
    if (!next && !known) return false;
    // The mask knows which tokens may use the reserve, so none is refused before it is known.
    if (!is_allowed(known) && (known || !is_allowed(&findings()))) {
      const Plan& rescue = findings().rescue;
      if (!rescue || rescue->front() != token) return false;
      step_.plan = rescue, step_.followed = 0, is_rescued = true;
    }
  }
  advance(token, std::move(next), std::move(station), is_rescued);
  return true;
}

bool Matcher::accept_if_known(int64_t token) {
  const Findings* known = found();
  if (!step_.station || !known || known->partial || known->filled.is_near_limit ||
      known->filled.is_overwhelmed || token != static_cast<Token>(token) || is_at_end())
    return false;
  StationPointer station = grammar().stations().after(*step_.station, token, position() == 0);
  if (!station) return false;
  StatePointer next = station->state;
  advance(token, std::move(next), std::move(station), false);
  return true;
}

void Matcher::advance(Token token, StatePointer next, StationPointer station, bool is_rescued) {
  // A rollback can repeat none of these turns, so each gets a checkpoint.
  bool has_turned = is_rescued || (!next && !step_.has_only_plan);
  step_.has_only_plan = !next;
  if (next) step_.state = std::move(next);
  step_.station = std::move(station);
  if (const auto begun = record(token)) has_turned |= commit_to_thought(*begun);
  has_turned |= update_reserve();
  begin_findings();
  // A state that holds a long text is kept more rarely, so that memory stays linear.
  const size_t tokens = since_checkpoint_.size();
  if (has_turned ||
      (tokens >= kCheckpointTokens && tokens * kCheckpointTokens >= step_.state->own_bytes)) {
    make_checkpoint();
  }
}

bool Matcher::commit_to_thought(std::string_view begun) {
  const Grammar* within = thought_rules_->within.get();
  if (!within || step_.grammar == within) return false;
  StatePointer state = within->machine().after(*within->start(), begun);
  const Budget left =
      limit_ == kUnbounded ? Budget() : Budget{std::min(limit_ - position(), kMostTokens)};
  if (!state || !within->machine().fits(*state, left)) return false;
  step_.grammar = within, step_.state = std::move(state);
  step_.station = within->stations().find(*step_.state);
  step_.plan = nullptr, step_.has_only_plan = false;
  return true;
}

std::optional<std::string_view> Matcher::record(Token token) {
  if (step_.planned() == token) {
    ++step_.followed;
  } else {
    step_.plan = nullptr;
  }
  step_.stops += grammar().index().is_eos(token);
  ++step_.position;
  since_checkpoint_.push_back(token);
  if (!thought_rules_) return std::nullopt;
  const std::string* name = thought_rules_->markers.name(token);
  const std::string_view text =
      name ? std::string_view(*name) : grammar().index().text(token, position() == 1).value_or("");
  return step_.thought.read(*thought_rules_, text, position());
}

void Matcher::rollback(int64_t count) {
  if (count < 0 || count > position()) {
    throw std::invalid_argument("cannot roll back " + std::to_string(count) + " tokens after " +
                                std::to_string(position()));
  }
  if (count == 0) return;
  const int64_t target = position() - count;
  Tokens tokens = since_checkpoint_;
  while (checkpoint_->step.position > target) {
    tokens = checkpoint_->since_previous;
    checkpoint_ = std::shared_ptr<const Checkpoint>(checkpoint_->previous);
  }
  step_ = checkpoint_->step;
  since_checkpoint_.clear();
  const Token *begin = tokens.begin(), *end = begin + (target - position());
  const Token* stop =
      std::find_if(begin, end, [&](Token token) { return grammar().index().is_eos(token); });
  if (stop != begin && !step_.has_only_plan)
    step_.state = machine().after_tokens(*step_.state, begin, stop, position() == 0);
  std::for_each(begin, end, [&](Token token) { record(token); });
  if (!step_.has_only_plan) step_.station = grammar().stations().find(*step_.state);
  if (begin != end || !step_.findings) begin_findings();
}

Ban Matcher::why_banned(Token token) const {
  if (Matcher(*this).accept(token)) return Ban::kNone;
  const TokenIndex& index = grammar().index();
  // Even if this token is not valid, such a mask may lack the model's next choice.
  if (mask_is_partial()) return Ban::kWork;
  if (static_cast<size_t>(token) >= index.size() || is_terminated() || step_.has_only_plan)
    return Ban::kGrammar;
  const bool is_first = position() == 0;
  const StatePointer next =
      index.is_eos(token) ? nullptr
                          : machine().after_tokens(*step_.state, &token, &token + 1, is_first);
  if (next) {
    if (!budget().is_limited() || !machine().fits(*next, Budget())) return Ban::kGrammar;
    return !is_at_end() && machine().fits(*next, budget()) ? Ban::kReserve : Ban::kLimit;
  }
  StatePointer state = step_.state;
  const auto& text = index.text(token, is_first);
  for (const char byte : text ? std::string_view(*text) : std::string_view()) {
    StatePointer after = machine().after(*state, {&byte, 1});
    if (!after) return machine().why_refused(*state, byte);
    state = std::move(after);
  }
  return machine().why_refused(*state, 0);
}

bool Matcher::lacks_point() const {
  const Tokens& latest =
      since_checkpoint_.empty() ? checkpoint_->since_previous : since_checkpoint_;
  if (latest.empty() || !state()) return false;
  const auto& text = grammar().index().text(*(latest.end() - 1), false);
  return text && text->back() >= '0' && text->back() <= '9' && !machine().after(*state(), ".") &&
         machine().why_refused(*state(), '.') == Ban::kValue;
}

bool Matcher::may_be_near_limit() const {
  const Findings* known = found();
  return budget().is_limited() && !is_terminated() && (!known || known->filled.is_near_limit);
}

bool Matcher::limit_binds() const {
  if (!may_be_near_limit() || (!is_at_end() && !findings().filled.is_near_limit)) return false;
  Bits limited(grammar().index().mask_words()), unlimited = limited;
  fill(limited.data(), false, false);
  fill(unlimited.data(), true, false);
  return limited != unlimited;
}

bool Matcher::may_be_partial() const {
  const Findings* known = found();
  if (known) return known->filled.ran_out || known->filled.gave_up;
  return machine().may_run_out() || step_.has_only_plan;
}

bool Matcher::mask_is_partial() const {
  return !is_at_end() && (findings().filled.ran_out || findings().filled.gave_up);
}

int64_t Matcher::cost() const {
  if (is_terminated()) return 0;
  const int64_t planned = step_.plan ? step_.plan->size() - step_.followed : kUnbounded;
  return (position() == 0 && step_.plan) || step_.has_only_plan
             ? planned
             : std::min(planned, machine().cost(*step_.state, kCheapest).tokens);
}

std::optional<std::vector<Token>> Matcher::ending() const {
  if (step_.has_only_plan && step_.plan)
    return std::vector(step_.plan->begin() + step_.followed, step_.plan->end());
  return machine().ending(*step_.state, position() == 0, limit_ - position());
}

std::optional<int64_t> Matcher::spare_tokens() const {
  if (limit_ == kUnbounded) return std::nullopt;
  return limit_ - (position() - step_.stops) - cost();
}

std::string Matcher::forced_bytes() const {
  if (step_.has_only_plan || (!is_at_end() && may_be_partial() && findings().filled.is_overwhelmed))
    return {};
  StatePointer state = step_.state;
  return follow_forced(machine(), state, kMostForcedBytes);
}

bool Matcher::allows_longer_than(std::string_view text) const {
  const Trie& trie = grammar().index().trie(position() == 0);
  const uint32_t node = trie.find(text);
  if (node == Trie::kNone && !text.empty()) return false;
  // Thousands of tokens begin with a space, and few with a byte after it that may come.
  const StatePointer after = step_.has_only_plan || machine().takes_whole_tokens(*step_.state)
                                 ? nullptr
                                 : machine().after(*step_.state, text);
  Matcher copy = *this;
  bool is_found = false;
  trie.each_child(node, after ? machine().candidates(*after) : ByteSet::all(), [&](uint32_t child) {
    for (uint32_t place = trie[child].begin; !is_found && place < trie[child].end; ++place)
      is_found = copy.accept(trie.token(place));
  });
  return is_found;
}

}  // namespace constrain
