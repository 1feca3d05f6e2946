#include "matching/reserve.hpp"

namespace constrain {
namespace {

// No more than one in so many of the spare tokens is kept from a value.
constexpr int64_t kSpareForEachKept = 2;

// The tokens that can end a string or begin a member. All others treat the reserve alike.
struct TurningTokens {
  explicit TurningTokens(const TokenIndex& index) : bits(index.mask_words()) {
    for (Token token = 0; token < static_cast<Token>(index.size()); ++token) {
      const auto& text = index.text(token, false);
      if (text && text->find_first_of("\",") != text->npos) set_bit(bits.data(), token);
    }
  }

  Bits bits;
};

}  // namespace

std::shared_ptr<const Reserve> Reserve::after(const std::shared_ptr<const Reserve>& before,
                                              const Machine& machine, const MachineState& state,
                                              const OpenValues& open, int64_t tokens) {
  if (open.empty()) return nullptr;
  Reserve next;
  bool has_changed = !before || before->entries_.size() != open.size();
  for (const OpenValue& value : open) {
    const Entry* known = before ? before->find(value) : nullptr;
    has_changed |= !known || known->value.members != value.members;
    int64_t kept = known ? known->kept : value.identity.wanted;
    if (!known) {
      const Budget ample{std::max<int64_t>(tokens - times(kept, kSpareForEachKept), -1)};
      const int64_t spare = tokens - machine.cost(state, ample).tokens;
      kept = std::clamp<int64_t>(spare / kSpareForEachKept, 0, kept);
    }
    next.entries_.push_back({value, kept});
  }
  return has_changed ? std::make_shared<const Reserve>(std::move(next)) : before;
}

const Reserve::Entry* Reserve::find(const OpenValue& value) const {
  for (const Entry& entry : entries_) {
    if (entry.value.identity == value.identity) return &entry;
  }
  return nullptr;
}

int64_t Reserve::most() const {
  int64_t most = 0;
  for (const Entry& entry : entries_) most = std::max(most, entry.kept);
  return most;
}

int64_t Reserve::kept_in(const OpenValues& next) const {
  int64_t most = 0;
  for (const OpenValue& value : next) {
    const Entry* entry = find(value);
    if (entry && (value.members == OpenValue::kText || value.members > entry->value.members))
      most = std::max(most, entry->kept);
  }
  return most;
}

std::optional<FilledMask> Reserve::fill(const Grammar& grammar, const MaskRequest& request,
                                        uint32_t* words, bool cached_only) const {
  const int64_t from_any = most();
  const int64_t from_text = entries_[0].value.members == OpenValue::kText ? entries_[0].kept : 0;
  const auto without = [&](int64_t kept) {
    return Budget{std::max<int64_t>(request.budget.tokens - kept, 0)};
  };
  std::optional<FilledMask> filled =
      grammar.fill(request.under(without(from_any)), words, cached_only);
  if (!filled || !filled->is_near_limit || from_any == 0) return filled;
  if (cached_only) return std::nullopt;

  const auto mask_without = [&](int64_t kept, uint32_t* into) {
    const FilledMask one = *grammar.fill(request.under(without(kept)), into, false);
    filled->ran_out |= one.ran_out, filled->gave_up |= one.gave_up;
    filled->is_overwhelmed |= one.is_overwhelmed;
  };
  const size_t count = grammar.index().mask_words();
  const Bits certain(words, words + count);
  Bits possible(count);
  mask_without(0, possible.data());
  if (from_text != from_any) mask_without(from_text, words);

  const Machine& machine = grammar.machine();
  const Bits& turning = grammar.lexicon().survey<TurningTokens>().bits;
  for (size_t word = 0; word < count; ++word) {
    for (uint32_t rest = possible[word] & turning[word] & ~certain[word]; rest; rest &= rest - 1) {
      const Token token = 32 * word + lowest_bit(rest);
      const StatePointer next =
          machine.after_tokens(request.state, &token, &token + 1, request.first);
      if (!next) continue;
      const int64_t kept = kept_in(machine.open_values(*next));
      if (kept == from_text) continue;
      words[word] &= ~(uint32_t{1} << token % 32);
      if (kept == 0 || (kept < from_any && machine.fits(*next, without(kept))))
        set_bit(words, token);
    }
  }
  filled->is_empty = std::none_of(words, words + count, [](uint32_t word) { return word; });
  filled->is_uneven = true;
  return filled;
}

}  // namespace constrain
