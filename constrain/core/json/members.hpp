// Which members may come next in a container, when it may close, and what that costs at most.
#pragma once

#include "json/state.hpp"

namespace constrain {

// Enough tokens for one of a shape's words from `offset` on. An escape has six bytes for each one.
inline int64_t word_tokens(const Shape& shape, uint32_t rank, size_t offset) {
  return (shape.words[rank].size() - offset) * (shape.words_may_escape ? 6 : 1);
}

class Progress {
 public:
  static constexpr uint32_t kUndeclared = UINT32_MAX;

  Progress(const Tables& tables, const Frame& frame, const Thread& thread)
      : shape(tables.shapes[thread.shape]), tables_(tables), frame_(frame), thread_(thread) {}

  const Shape& shape;

  uint32_t unmet_quotas() const { return shape.unmet_quotas(thread_.counts); }
  // How many members it takes to reach the minimum, besides the required ones.
  int64_t shortfall() const {
    return std::max<int64_t>(shape.minimum - frame_.count - thread_.missing, 0);
  }
  bool may_close() const { return thread_.missing == 0 && shortfall() == 0 && !unmet_quotas(); }

  // Whether it still needs members that arithmetic cannot vouch for.
  bool needs_search_to_close() const {
    if (!shape.quotas.empty()) return (unmet_quotas() || shortfall() > 0) && !cover();
    return shortfall() > 0 && shape.has_distinct_members() && !shape.is_set;
  }
  // The items that meet an array's quotas, if they and some fillers are sure to end it.
  const Cover* cover() const {
    if (shape.covers.empty() || shape.unique || frame_.count < shape.tuple_size() ||
        frame_.room < shape.cover_room) {
      return nullptr;
    }
    const Cover& cover = shape.covers[thread_.counts];
    const bool suffices = cover.items < kUnbounded && cover.items <= shape.maximum - frame_.count &&
                          (cover.items >= shortfall() || shape.filler_node >= 0);
    return suffices ? &cover : nullptr;
  }

  bool usable(Option option) const {
    return tables_.nodes[option.node].height <= frame_.room &&
           !shape.passes_maximum(thread_.counts, option);
  }
  bool usable(const Member& member) const {
    return has_any(member, [&](Option one) { return usable(one); });
  }
  // The thread once the option is taken.
  Thread taking(Option option) const {
    Thread next = thread_;
    next.node = option.node;
    next.helps = option.quotas && (option.quotas & unmet_quotas());
    next.counts = shape.counts_after(next.counts, option);
    return next;
  }

  // Takes a required property off the thread's sum.
  void strike_off(uint32_t property, Thread& next) const {
    if (!shape.properties[property].required) return;
    --next.missing;
    next.reserve -= shape.properties[property].reserve;
    if (!price().members.empty()) next.unwritten.tokens -= price().members[property];
  }

  bool written(uint32_t property) const {
    if (tables_.orders_all_keys()) return property < thread_.position;
    return frame_.marks[thread_.position + property / 64] >> property % 64 & 1;
  }

  // Whether `test(property)` holds for some property that may come next and has a name in `names`.
  template <typename Test>
  bool any_property(WordSpan names, Test test) const {
    uint32_t first = 0, end = shape.words.size();
    if (tables_.orders_all_keys() && (first = thread_.position) < end) {
      end = shape.properties[first].next_required + 1;
    }
    const auto passes = [&](uint32_t property) {
      const Property& declared = shape.properties[property];
      return property >= first && property < end && declared.rank >= names.begin &&
             declared.rank < names.end && !written(property) && !is_early(declared) &&
             usable(declared.member) && count_allows(property) && test(property);
    };
    if (end - first <= names.end - names.begin) {
      for (uint32_t property = first; property < end; ++property) {
        if (passes(property)) return true;
      }
    } else {
      for (uint32_t rank = names.begin; rank < names.end; ++rank) {
        if (passes(shape.property_of_rank[rank])) return true;
      }
    }
    return false;
  }
  bool any_property(WordSpan names) const {
    return any_property(names, [](uint32_t) { return true; });
  }

  // A later member that can have one of infinitely many strings as its value or its key.
  struct NewString {
    const TextRule* rule;
    uint32_t property = kUndeclared;
    const KeyClass* key_class = nullptr;
  };
  std::optional<NewString> new_string() const;

  const Price& price() const { return shape.price(frame_.room + 1); }
  // The nesting within which the price chose its members.
  int32_t priced_room() const { return shape.height - 1 + shape.price_index(frame_.room + 1); }
  // Enough for the members that it still needs after the current one, and its bracket.
  Cost bound() const;

  int64_t reserve() const {
    return plus(thread_.reserve, times(shortfall(), shape.filler_reserve));
  }

  bool allows_undeclared() const {
    return !shape.classes.empty() &&
           (tables_.key_order == KeyOrder::kAny || thread_.missing == 0) &&
           count_allows(kUndeclared);
  }

 private:
  // Whether a required property has to wait for another.
  bool is_early(const Property& property) const {
    return tables_.key_order == KeyOrder::kRequired && property.required &&
           property.required_from < thread_.missing;
  }
  Cost items_bound() const;

  // Whether, after this key, the count can still end within its bounds.
  bool count_allows(uint32_t property) const {
    const bool required = property != kUndeclared && shape.properties[property].required;
    int64_t count = frame_.count + thread_.missing + !required;
    if (count > shape.maximum) return false;
    if (count >= shape.minimum) return true;
    for (const KeyClass& key_class : shape.classes) {
      if (usable(key_class.member)) return true;
    }
    if (property == kUndeclared) return false;
    for (uint32_t other = tables_.orders_all_keys() ? property : 0; other < shape.words.size();
         ++other) {
      const Property& later = shape.properties[other];
      count += other != property && !later.required && !written(other) && usable(later.member);
      if (count >= shape.minimum) return true;
    }
    return false;
  }

  const Tables& tables_;
  const Frame& frame_;
  const Thread& thread_;
};

}  // namespace constrain
