// Scalars settle first. Round n then settles the containers whose members can all be taken from
// earlier rounds, which gives them height n. A shape that never settles has no value, as happens
// to a recursion with no way out, and the stepper never enters it.
#include "json/counting.hpp"
#include "json/identity.hpp"
#include "json/machine.hpp"
#include "json/planner.hpp"
#include "json/prices.hpp"
#include "json/reserves.hpp"

namespace constrain {
namespace {

// For all the searches of one grammar: a few seconds.
constexpr int64_t kMostMoves = 1'500'000;
constexpr size_t kListedKeys = 16;
constexpr int64_t kLongestListedKey = 64;

bool is_uniform_and_unique(const Shape& shape) {
  return shape.unique && shape.tuple_size() == 0 && shape.quotas.empty();
}

class Settler {
 public:
  Settler(Tables& tables, const Stepper& stepper)
      : tables_(tables),
        stepper_(stepper),
        closer_(stepper_),
        pricer_(tables, stepper.speller, closer_) {}

  void run() {
    for (Shape& shape : tables_.shapes) examine(shape);
    std::vector<int32_t> waiting;
    for (size_t number = 0; number < tables_.shapes.size(); ++number) {
      Shape& shape = tables_.shapes[number];
      if (shape.is_container()) {
        waiting.push_back(static_cast<int32_t>(number));
      } else if (has_scalar(shape)) {
        shape.height = 0;
      }
    }
    finish_round(0);
    for (const int32_t shape : waiting) find_set(shape);
    settle_containers(waiting);
    explain_failure(waiting);

    pricer_.finish();
    for (Shape& shape : tables_.shapes) {
      if (shape.height == kNeverFits) continue;
      find_covers(tables_, shape);
      tables_.plans |= shape.is_set ? tables_.nodes[shape.items[0][0].node].has_containers
                                    : shape.has_distinct_members();
    }
    find_reserves(tables_, stepper_.speller, closer_.counter);
    find_likenesses(tables_);
  }

 private:
  void examine(Shape& shape) {
    shape.words_may_escape = shape.words.any_character(
        [&](char32_t one) { return stepper_.speller.word_allows_escape(one); });
    for (KeyClass& key_class : shape.classes)
      key_class.known_keys = count_keys(shape, *key_class.rule);
    tables_.has_distinct_members |= shape.has_distinct_members();
  }

  // Each comma asks whether a key is left, and for most objects this count is the answer.
  size_t count_keys(const Shape& shape, const TextRule& rule) const {
    if (rule.has_many_strings()) return SIZE_MAX;
    if (rule.shortest_ending(0, 0) > kLongestListedKey) return 0;
    const auto is_declared = [&](const std::string& key) { return shape.words.contains(key); };
    return stepper_.speller.unused_strings(rule, kListedKeys, is_declared).size();
  }

  static bool has_scalar(const Shape& shape) {
    if (shape.kind == Kind::kNumber) return !shape.number->empty();
    if (shape.kind == Kind::kText) return !shape.text->empty();
    return shape.kind != Kind::kWords || shape.words.size() > 0;
  }

  // A unique array is a set from the start if its scalars alone are enough.
  void find_set(int32_t number) {
    Shape& shape = tables_.shapes[number];
    if (!is_uniform_and_unique(shape) || shape.minimum > shape.maximum) return;
    const Node& items = tables_.nodes[shape.items[0][0].node];
    bool is_exhaustive = true;
    if (shape.minimum > 1)
      shape.pool = pool_of_scalars(stepper_, closer_.counter, shape, is_exhaustive);
    shape.is_set = shape.minimum <= 1 || shape.pool;
    const auto is_container = [&](int32_t item) { return tables_.shapes[item].is_container(); };
    too_few_items_[number] = !shape.is_set && is_exhaustive && !has_any(items.shapes, is_container);
  }

  // Afterwards `waiting` holds only the shapes that have no value.
  void settle_containers(std::vector<int32_t>& waiting) {
    for (int32_t height = 1; height <= tables_.max_depth && !waiting.empty(); ++height) {
      const auto rest = std::remove_if(waiting.begin(), waiting.end(), [&](int32_t number) {
        if (!has_value(number, height)) return false;
        Shape& shape = tables_.shapes[number];
        shape.height = height;
        if (is_uniform_and_unique(shape) && !shape.is_set) {
          shape.pool = pool_of_witness(stepper_, closer_.counter, number);
          shape.is_set = true;
        }
        return true;
      });
      // Unique items may need more nesting than any one of them does, with no new shape to show.
      const auto has_deep_value = [&](int32_t shape) {
        return has_value(shape, tables_.max_depth);
      };
      if (rest == waiting.end() &&
          !(tables_.has_distinct_members && has_any(waiting, has_deep_value))) {
        break;
      }
      waiting.erase(rest, waiting.end());
      finish_round(height);
    }
  }

  void explain_failure(const std::vector<int32_t>& unsettled) {
    for (const int32_t shape : unsettled) tables_.abandoned |= abandoned_[shape];
    const auto has_deeper_value = [&](int32_t shape) {
      return has_value(shape, 2 * tables_.max_depth + 8);
    };
    const bool empty = tables_.nodes[tables_.root].height == kNeverFits;
    tables_.too_deep = empty && !tables_.abandoned && has_any(unsettled, has_deeper_value);
  }

  // Prices the shapes of this height, and lets their nodes use them.
  void finish_round(int32_t height) {
    for (Node& node : tables_.nodes) {
      for (const int32_t number : node.shapes) {
        const Shape& shape = tables_.shapes[number];
        if (shape.height != height) continue;
        node.height = std::min(node.height, height);
        node.cheapest_first.push_back(number);
        node.first_bytes |= first_bytes(shape.kind);
        node.has_containers |= shape.is_container();
        if (shape.text && shape.text->endless() &&
            (!node.endless_text || shape.text->unrestricted())) {
          node.endless_text = shape.text.get();
        }
      }
    }
    pricer_.price_level(height);
  }

  // Where that takes a search, this also sets the container's witness.
  bool has_value(int32_t number, int32_t height) {
    Shape& shape = tables_.shapes[number];
    if (shape.minimum > shape.maximum || shape.required > shape.maximum || too_few_items_[number]) {
      return false;
    }
    // What must be written has to have a value already.
    const auto has_one = [&](const Member& member) { return tables_.height(member) < height; };
    for (const Property& property : shape.properties) {
      if (property.required && !has_one(property.member)) return false;
    }
    for (int64_t index = 0; index < std::min<int64_t>(shape.items.size(), shape.minimum); ++index) {
      if (!has_one(shape.items[index])) return false;
    }
    if (shape.minimum <= shape.required && shape.quotas.empty()) return true;

    State state = stepper_.opened(number, height);
    if (state.frame->doubt != Doubt::kToClose)
      return !state.frame->is_object || shape.minimum <= shape.required ||
             stepper_.step(state, '"');
    shape.witness.clear();
    Planner planner(stepper_, true);
    const Search& search = planner.search(state);
    moves_made_ += planner.moves_made();
    if (moves_made_ > kMostMoves) throw LimitError("the search for a valid document took too long");
    abandoned_[number] = planner.gave_up();
    if (search.status != Search::Status::kFound) return false;
    shape.witness = (state.frame->is_object ? '{' : '[') + search.text;
    return true;
  }

  Tables& tables_;
  const Stepper& stepper_;
  Closer closer_;
  Pricer pricer_;
  int64_t moves_made_ = 0;
  std::vector<bool> abandoned_ = std::vector<bool>(tables_.shapes.size());
  std::vector<bool> too_few_items_ = abandoned_;
};

}  // namespace

void JsonMachine::settle() { Settler(tables_, stepper_).run(); }

}  // namespace constrain
